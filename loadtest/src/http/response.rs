//! Finds where an HTTP/1 response ends: by its length, by its chunks, or at the end of the stream.

use std::io;
use std::mem::MaybeUninit;

use httparse::Status::{Complete, Partial};

const MOST_HEADERS: usize = 64;

#[derive(Debug, PartialEq)]
pub(super) struct Response {
    pub status: u16,
    pub body: Vec<u8>,
    /// Whether the connection can carry another request.
    pub keep_alive: bool,
}

/// The response in `bytes`, or `None` if more must be read first.
pub(super) fn parse(bytes: &[u8], at_end: bool) -> io::Result<Option<Response>> {
    let mut headers = [const { MaybeUninit::uninit() }; MOST_HEADERS];
    let mut head = httparse::Response::new(&mut []);
    let parser = httparse::ParserConfig::default();
    let parsed = parser.parse_response_with_uninit_headers(&mut head, bytes, &mut headers);
    let Complete(head_length) = parsed.map_err(io::Error::other)? else { return Ok(None) };
    let (status, rest) = (head.code.unwrap_or_default(), &bytes[head_length..]);

    let header = |name: &str| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| header.value)
    };
    let keep_alive = match header("connection") {
        Some(value) => !value.eq_ignore_ascii_case(b"close"),
        None => head.version == Some(1),
    };
    let body = match header("content-length") {
        _ if matches!(status, 204 | 304) => Some(Vec::new()),
        Some(length) => {
            let length = String::from_utf8_lossy(length).parse().map_err(io::Error::other)?;
            rest.get(..length).map(Vec::from)
        }
        None if header("transfer-encoding").is_some() => join_chunks(rest)?,
        None => at_end.then(|| rest.to_vec()),
    };
    Ok(body.map(|body| Response { status, body, keep_alive: keep_alive && !at_end }))
}

fn join_chunks(mut rest: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    loop {
        let size = httparse::parse_chunk_size(rest).map_err(|_| io::ErrorKind::InvalidData)?;
        let (start, size) = match size {
            Partial => return Ok(None),
            Complete((_, 0)) => return Ok(rest.ends_with(b"\r\n\r\n").then_some(body)),
            Complete((start, size)) => (start, usize::try_from(size).map_err(io::Error::other)?),
        };
        let Some((chunk, [_, _, after @ ..])) = rest[start..].split_at_checked(size) else {
            return Ok(None);
        };
        body.extend_from_slice(chunk);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The whole of `text` is the response, and no part of it is.
    fn check(text: &str, at_end: bool, keep_alive: bool) {
        let expected = Response { status: 201, body: b"sold".to_vec(), keep_alive };
        assert_eq!(parse(text.as_bytes(), at_end).unwrap(), Some(expected));
        for cut in 0..text.len() {
            assert_eq!(parse(&text.as_bytes()[..cut], false).unwrap(), None, "cut at {cut}");
        }
    }

    #[test]
    fn each_framing_ends_exactly_where_it_should() {
        check("HTTP/1.1 201 Created\r\nContent-Length: 4\r\n\r\nsold", false, true);
        check("HTTP/1.1 201 \r\nconnection: Close\r\ncontent-length: 4\r\n\r\nsold", false, false);
        check("HTTP/1.0 201 Created\r\n\r\nsold", true, false);
        let chunks = "1\r\ns\r\n3\r\nold\r\n0\r\n\r\n";
        check(&format!("HTTP/1.1 201 \r\nTransfer-Encoding: chunked\r\n\r\n{chunks}"), false, true);
    }

    #[test]
    fn what_is_not_http_is_an_error() {
        assert!(parse(b"-ERR unknown command\r\n", false).is_err());
    }
}
