//! `seckill item`: the admin routes, straight against Redis.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::Context;
use baton_common::url::StoreUrl;
use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::error::Error;
use crate::item::{Summary, Terms};
use crate::store::{Durability, Store};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Where items and orders are kept
    #[arg(long, global = true, env = "BATON_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<StoreUrl>,
    /// Replicas that must have a change before it is reported, as for `serve`
    #[arg(long, global = true, env = "BATON_REPLICAS", value_name = "N")]
    replicas: Option<u8>,
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create an item; doing so again with the same terms changes nothing
    Create {
        name: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// List every item
    List,
    /// Show one item
    Show { name: String },
    /// Add units to an item
    Restock {
        name: String,
        units: u64,
        /// An idempotency key: running this again with the same key adds nothing
        #[arg(long)]
        key: Option<String>,
    },
    /// Remove an item
    Remove {
        name: String,
        /// Remove it even if it has orders, and them with it
        #[arg(long)]
        with_orders: bool,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let no_url = || Error::Invalid("give --redis URL, or set BATON_REDIS".to_owned());
    let url = args.redis.ok_or_else(no_url)?;
    // Whether this Redis is fit to sell from is for `serve` to judge.
    let durability = Durability { allow_volatile: true, replicas: args.replicas };
    let store = Store::connect(&url, durability, TIMEOUT).await;
    let store = store.with_context(|| format!("cannot reach {url}"))?;

    let one = |item: Summary| if args.json { pretty(&item) } else { table(&[item]) };
    let output = match args.action {
        Action::Create { name, terms } => one(store.create(&name, terms).await?.1),
        Action::Show { name } => one(store.summary(&name).await?),
        Action::Restock { name, units, key } => one(store.restock(&name, units, key).await?),
        Action::List if args.json => pretty(&store.list().await?),
        Action::List => table(&store.list().await?),
        Action::Remove { name, with_orders } => {
            store.remove(&name, with_orders).await?;
            if args.json { pretty(&json!({ "removed": name })) } else { format!("removed {name}") }
        }
    };
    match writeln!(std::io::stdout(), "{output}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("an item is plain data")
}

fn table(items: &[Summary]) -> String {
    let time = |time: Option<Timestamp>| time.map_or("-".to_owned(), |time| time.to_string());
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["ITEM", "STOCK", "SOLD", "TOTAL", "LIMIT", "OPENS", "CLOSES", "ANONYMOUS"]);
    table.add_rows(items.iter().map(|item| {
        [
            item.item.clone(),
            item.stock.to_string(),
            item.sold.to_string(),
            item.total.to_string(),
            item.per_buyer_limit.to_string(),
            time(item.opens_at),
            time(item.closes_at),
            if item.anonymous { "yes" } else { "no" }.to_owned(),
        ]
    }));
    table.trim_fmt()
}
