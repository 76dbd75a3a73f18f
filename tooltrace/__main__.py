from tooltrace._cli import main

main()
