//! The next times of a cron expression, to check it before it is saved.

use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Cron, parse_time};
use crate::{Error, Result};

const MOST_TIMES: usize = 100_000;

#[derive(Debug, Clone, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Preview {
    /// A cron expression
    #[arg(value_name = "EXPR")]
    cron: String,
    /// Its time zone [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Where to start [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<String>,
    /// How many times to give [default: 5]
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

impl Preview {
    /// Each time in RFC 3339, with the zone's offset at that time.
    pub fn times(&self) -> Result<Vec<String>> {
        let cron = Cron::new(&self.cron, self.tz.as_deref().unwrap_or("UTC"))?;
        let after = self.after.as_deref().map_or_else(|| Ok(Timestamp::now()), parse_time)?;
        let count = self.count.unwrap_or(5);
        if count > MOST_TIMES {
            return Err(Error::Invalid(format!("count must be at most {MOST_TIMES}")));
        }
        let never = || Error::Invalid(format!("the schedule {} never fires", cron.expression()));
        let first = cron.next_after(after).ok_or_else(never)?;
        let times = std::iter::successors(Some(first), |time| cron.next_after(*time)).take(count);
        Ok(times
            .map(|time| time.display_with_offset(cron.zone().to_offset(time)).to_string())
            .collect())
    }
}
