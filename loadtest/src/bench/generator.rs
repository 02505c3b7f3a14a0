//! The load generator itself.

use super::{Bench, Case, Sample};
use crate::{Result, http, stack};

pub async fn suite(bench: &mut Bench) -> Result<()> {
    let duration = bench.duration();
    let case = Case::new("engine", "The engine against a node's /healthz");
    let measure = async |_: &str| {
        let (redis, addr) = (baton_testbed::Redis::start().await?, baton_testbed::free_addr());
        let args = ["seckill", "serve", "--redis", &redis.url(), "--listen", &addr.to_string()];
        let _node = stack::launch(args, addr).await?;
        let load = http::Load::new(vec![addr], duration);
        let tally = http::measure(&load, |_, request| request.get("/healthz").send()).await?;
        Ok(Sample::new().with("requests/s", tally.total_rate()))
    };
    bench.compare(case, &["loadtest"], measure).await
}
