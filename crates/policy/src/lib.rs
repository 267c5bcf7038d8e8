//! Rule formats, validation and matching for the Quotaline rate limiter.
