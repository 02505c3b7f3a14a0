//! The end of a stream of output, in bounded memory.

const KEPT_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Tail(Vec<u8>);

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(&bytes[bytes.len().saturating_sub(KEPT_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(KEPT_BYTES));
    }

    pub fn into_text(self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}
