//! Streams, the consumer loop, calls, buckets, sealing and tracing.
