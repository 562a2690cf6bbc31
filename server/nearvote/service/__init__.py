"""The gRPC service: messages in, model calls, messages out."""
