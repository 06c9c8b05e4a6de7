"""The agent's part of the API."""
