"""The example agent behind `tooltrace demo`: real tools and LangChain, and a scripted model."""
