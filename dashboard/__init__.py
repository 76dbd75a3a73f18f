"""The Streamlit board. Start it with `tooltrace board`."""
