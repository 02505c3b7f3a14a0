//! What Baton's crates share: store URLs, connections, batching, supervision and HTTP.
