"""HTTP plumbing for the model server and the sandbox service. It needs FastAPI."""
