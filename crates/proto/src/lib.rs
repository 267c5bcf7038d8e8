//! gRPC types of the Quotaline rate limiter.
