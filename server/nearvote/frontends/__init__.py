"""The network front ends of the `Api`: sockets, TLS and status codes."""
