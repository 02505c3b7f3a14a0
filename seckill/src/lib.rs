//! A flash-sale server that never oversells.
