//! Job files: TOML, with one `[[job]]` table for each job.
//!
//! The `toml` crate takes fifty times a text's size or more to parse it, so it is given one table
//! at a time.

use serde::Deserialize;

use super::check_count;
use crate::{Error, Job, Result};

const LARGEST_TABLE: usize = 1 << 20;
const TOO_LARGE: &str = "the table is over 1 MiB, or leaves a string open. \
    A `job = [...]` array is one table: write each job under [[job]]";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, alias = "jobs")]
    job: Vec<Job>,
}

pub(crate) fn parse_toml(text: &str) -> Result<Vec<Job>> {
    let (mut jobs, mut start) = (Vec::new(), 0);
    while start < text.len() {
        let fault = |offset: usize, why: &str| {
            let line = 1 + text.bytes().take(start + offset).filter(|byte| *byte == b'\n').count();
            Error::Invalid(format!("line {line}: {why}"))
        };
        let length = table_length(&text.as_bytes()[start..]).ok_or_else(|| fault(0, TOO_LARGE))?;
        let file: File = toml::from_str(&text[start..start + length])
            .map_err(|error| fault(error.span().unwrap_or_default().start, error.message()))?;
        jobs.extend(file.job);
        check_count(jobs.len(), "jobs")?;
        start += length;
    }
    // More likely a wrong file than a wish to prune every job.
    if jobs.is_empty() {
        return Err(Error::invalid("the file has no [[job]] table"));
    }
    Ok(jobs)
}

/// The bytes before the next line that starts with `[[` and is not inside a string, unless they are
/// too many.
fn table_length(text: &[u8]) -> Option<usize> {
    const QUOTES: [&[u8]; 4] = [b"\"\"\"", b"'''", b"\"", b"'"];
    let (mut length, mut open_quote): (usize, &[u8]) = (0, &[]);
    while length <= LARGEST_TABLE {
        let rest = text.get(length..).unwrap_or_default();
        let run_of = |wanted: &dyn Fn(u8) -> bool| rest.iter().take_while(|b| wanted(**b)).count();
        length += match (open_quote, rest) {
            (_, []) => return Some(text.len()),
            ([] | [_], [b'\n', ..]) => {
                let blank = run_of(&|byte| byte.is_ascii_whitespace());
                if rest[blank..].starts_with(b"[[") && length + blank <= LARGEST_TABLE {
                    return Some(length + blank);
                }
                open_quote = &[];
                blank
            }
            ([], [b'#', ..]) => run_of(&|byte| byte != b'\n'),
            ([], _) => {
                open_quote = QUOTES.into_iter().find(|q| rest.starts_with(q)).unwrap_or_default();
                open_quote.len().max(1)
            }
            ([b'"', ..], [b'\\', ..]) => 2,
            ([mark, ..], _) if rest.starts_with(open_quote) => {
                open_quote = &[];
                run_of(&|byte| byte == *mark)
            }
            _ => 1,
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "[[job]]\nname = 'a'\nat = '2040-01-31T09:00:00Z'\ncommand = 'echo hi'\n";

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let bare_time = CLEAN.replace("'2040-01-31T09:00:00Z'", "2040-01-31 10:00:00+01:00");
        let argv = CLEAN.replace("'echo hi'", "['/bin/sh', '-c', 'echo hi']");
        for text in [
            format!("\u{feff}{CLEAN}"),
            CLEAN.replace('\n', "\r\n"),
            bare_time,
            argv,
            format!("{CLEAN}missed = 'Latest'"),
        ] {
            assert_eq!(parse_toml(&text).unwrap(), parse_toml(CLEAN).unwrap(), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            (format!("{CLEAN}timout = '1s'"), "unknown field `timout`"),
            (format!("{CLEAN}timeout = '1 parsec'"), "job \"a\": timeout"),
            (format!("{CLEAN}every = '1s'"), "exactly one of cron, every and at"),
            (format!("{CLEAN}tz = 'UTC'"), "tz goes only with cron"),
            (CLEAN.replace('Z', ""), "not a time with an offset"),
            ("# nothing".to_owned(), "no [[job]]"),
            (format!("{CLEAN}\n{CLEAN}retries = 'x\n{CLEAN}"), "line 10: "),
            (format!("{CLEAN}env = {}", "[".repeat(1000)), "line 5: "),
            (format!("{CLEAN}{CLEAN}{}", "\n".repeat(LARGEST_TABLE)), "line 5: the table is over"),
        ] {
            let error = parse_toml(&text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_file_reads_the_same_in_pieces_as_whole() {
        for tricky in [
            "stdin = '''\n[[job]]\n\\'''",
            "stdin = \"\"\"\\\"\"\"\n  [[job]]\n\"\"\"\"\ncwd = \"\"\"\n[[job]]\"\"\"",
            "# it's \"\"\"\nstdin = \"''' # \\\\\"\ncwd = '''#\n[[job]]'''",
            "stdin = \"\"\n[job.env]\nK = '\"'",
        ] {
            let first = format!("{CLEAN}{tricky}\n\t");
            let text = format!("{first}{CLEAN}");
            assert_eq!(table_length(text.as_bytes()), Some(first.len()), "{text}");
            assert_eq!(parse_toml(&text).unwrap(), toml::from_str::<File>(&text).unwrap().job);
        }
    }
}
