"""The API, free of any transport: messages in, calls on models, messages out."""
