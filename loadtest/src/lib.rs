//! A load generator that checks what it measures.
