//! Jobs from files: TOML for `apply`, and crontabs for `import`.

pub(crate) mod crontab;

use serde::Deserialize;

use crate::{Error, Job, Result};

/// The largest file or request body that is read. 100,000 jobs take about 15 MiB.
pub(crate) const LARGEST_FILE: usize = 64 << 20;

/// Reads a file of `[[job]]` tables.
pub(crate) fn parse_toml(text: &str) -> Result<Vec<Job>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        #[serde(default, alias = "jobs")]
        job: Vec<Job>,
    }
    let file: File = toml::from_str(text)
        .map_err(|error| Error::Invalid(error.to_string().trim_end().to_owned()))?;
    // More likely a wrong file than a wish to prune every job.
    if file.job.is_empty() {
        return Err(Error::invalid("the file has no [[job]] table"));
    }
    Ok(file.job)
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
        ] {
            let error = parse_toml(&text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
