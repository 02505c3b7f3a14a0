//! `lockctl show`: the holder and the length of the queue.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use baton_lock::{Locks, Status, StoreUrl};
use serde_json::json;

/// Show who holds a lock, and how many wait for it
#[derive(clap::Args)]
pub struct Args {
    /// The lock's name
    name: String,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub async fn show(url: &StoreUrl, args: Args) -> anyhow::Result<ExitCode> {
    let status = Locks::connect(url).await?.inspect(&args.name).await?;
    let text = if args.json { as_json(&args.name, &status) } else { as_text(&status) };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

fn as_json(name: &str, status: &Status) -> String {
    let holder = status.holder.as_ref().map(|holder| {
        let expires_in_ms = holder.expires_in.map(|left| left.as_millis() as u64);
        json!({ "id": holder.id, "token": holder.token, "expires_in_ms": expires_in_ms })
    });
    json!({ "name": name, "held": holder.is_some(), "holder": holder, "waiters": status.waiters })
        .to_string()
}

fn as_text(status: &Status) -> String {
    let mut rows = Vec::new();
    match &status.holder {
        None => rows.push("state       free".to_owned()),
        Some(holder) => {
            rows.push("state       held".to_owned());
            // Another library's holder may have written anything here.
            rows.push(format!("holder      {}", holder.id.escape_debug()));
            rows.extend(holder.token.map(|token| format!("token       {token}")));
            let left = holder.expires_in.map(|left| Duration::from_millis(left.as_millis() as u64));
            rows.extend(
                left.map(|left| format!("expires in  {}", humantime::format_duration(left))),
            );
        }
    }
    rows.push(format!("waiters     {}", status.waiters));
    rows.join("\n")
}
