# Put the three secrets below in a file named .env beside this one, and run `docker compose up -d`.
# Then open the board at http://127.0.0.1:8501.
#
# A program in this project needs TOOLTRACE_STORE=http://tooltrace:4318 and TOOLTRACE_SERVE_TOKEN.
# The server speaks plain HTTP, so its ports are published to this machine only.
name: tooltrace-server

services:
  tooltrace:
    image: tooltrace
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    stop_grace_period: 45s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      TOOLTRACE_SERVE_TOKEN: ${TOOLTRACE_SERVE_TOKEN:?put a secret for programs in .env}
      TOOLTRACE_READ_TOKEN: ${TOOLTRACE_READ_TOKEN:?put another secret for readers in .env}
      TOOLTRACE_BOARD_PASSWORD: ${TOOLTRACE_BOARD_PASSWORD:?put a password for the board in .env}
      # Without a destination, the watcher's messages go only to the log.
      TOOLTRACE_NOTIFY: ${TOOLTRACE_NOTIFY:-}
      TOOLTRACE_HEARTBEAT: ${TOOLTRACE_HEARTBEAT:-}
    ports:
      - 127.0.0.1:4318:4318
      - 127.0.0.1:8501:8501
    tmpfs: [/tmp]
    volumes:
      - data:/data
      # - ./tooltrace.toml:/etc/tooltrace/tooltrace.toml:ro

volumes:
  data:
