//! Writes requests into a buffer that each connection reuses.

use std::fmt::{Display, Write};

use super::Target;

/// A request being written: a method, any headers, then [`Request::send`] or [`Request::json`].
///
/// Nothing is escaped, so paths and headers must be of the caller's own making.
pub struct Request {
    text: String,
    body: String,
    prefix: String,
    after_path: String,
}

impl Request {
    pub(super) fn new(target: &Target) -> Self {
        Self {
            text: String::new(),
            body: String::new(),
            prefix: target.prefix.clone(),
            after_path: format!(" HTTP/1.1\r\nHost: {}\r\n", target.host),
        }
    }

    /// Starts a GET.
    pub fn get(&mut self, path: impl Display) -> &mut Self {
        self.start("GET ", path)
    }

    /// Starts a POST.
    pub fn post(&mut self, path: impl Display) -> &mut Self {
        self.start("POST ", path)
    }

    /// Adds a header.
    pub fn header(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.text.extend([name, ": "]);
        append(&mut self.text, value);
        self.text.push_str("\r\n");
        self
    }

    /// Ends the request with no body.
    pub fn send(&mut self) {
        self.text.push_str("\r\n");
    }

    /// Ends the request with a JSON body.
    pub fn json(&mut self, body: impl Display) {
        self.body.clear();
        append(&mut self.body, body);
        self.text.extend([
            "Content-Type: application/json\r\nContent-Length: ",
            itoa::Buffer::new().format(self.body.len()),
            "\r\n\r\n",
            &self.body,
        ]);
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.text.as_bytes()
    }

    fn start(&mut self, method: &str, path: impl Display) -> &mut Self {
        self.text.clear();
        self.text.extend([method, &self.prefix]);
        append(&mut self.text, path);
        self.text.push_str(&self.after_path);
        self
    }
}

fn append(text: &mut String, value: impl Display) {
    // Writing to a string cannot fail.
    let _ = write!(text, "{value}");
}
