//! Where a name lives in a store whose keys are paths.

use std::fmt::Write;

/// The folder for our own records. No escaped name can start like this.
const RECORDS: &str = "%baton";

/// A URL's prefix as a path: `/PREFIX/`, or `without` if there is none.
pub fn root(prefix: &str, without: &str) -> String {
    match prefix.trim_matches('/') {
        "" => without.to_owned(),
        prefix => format!("/{prefix}/"),
    }
}

/// The path of one of our own records.
pub fn record(root: &str, record: &str) -> String {
    format!("{root}{RECORDS}{record}")
}

/// A name that starts with `/` is a native path. Any other becomes one segment under `root`, so
/// that `a` and `a/b` are unrelated. Only what must be escaped is: other clients use names as is.
pub fn of_name(root: &str, name: &str, forbidden: impl Fn(char) -> bool) -> String {
    if name.starts_with('/') {
        return name.to_owned();
    }
    let mut path = root.to_owned();
    for letter in name.chars() {
        if matches!(letter, '/' | '%') || forbidden(letter) {
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(path, "%{byte:02X}");
            }
        } else {
            path.push(letter);
        }
    }
    path
}
