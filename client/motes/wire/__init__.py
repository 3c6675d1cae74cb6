"""The requests and replies of the HTTP API, shared by client and server."""
