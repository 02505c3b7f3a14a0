//! Redis Cluster's hash slots.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use redis::{RedisResult, Value, from_redis_value_ref};

use super::Redis;

const SLOTS: u16 = 16384;

/// A hash tag, braces included, that puts a key in `slot` if no brace comes before it.
///
/// This is how a script reaches a second key beside a name that the user chose: `{NAME}:x` is not
/// in NAME's slot when NAME has braces of its own.
pub fn slot_tag(slot: u16) -> &'static str {
    static TAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let mut tags = vec![String::new(); SLOTS.into()];
        // Every slot has a tag below this bound. Counting down leaves each with its lowest.
        for number in (0..110_000).rev() {
            let tag = format!("{{{number}}}");
            let slot = usize::from(of_key(tag.as_bytes()));
            tags[slot] = tag;
        }
        tags
    });
    &TAGS[usize::from(slot % SLOTS)]
}

pub(super) fn of_key(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOTS
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let inside = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &inside[..inside.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

pub(super) struct Shard {
    pub slots: RangeInclusive<u16>,
    pub master: String,
}

pub(super) async fn shards(cluster: &mut Redis) -> RedisResult<Vec<Shard>> {
    let rows: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(cluster).await?;
    let seed = cluster.topology.first_host()?;
    Ok(rows.iter().filter_map(|row| shard(row, &seed)).collect())
}

fn shard(row: &[Value], seed: &str) -> Option<Shard> {
    let [first, last, Value::Array(master), ..] = row else { return None };
    let [host, port, ..] = master.as_slice() else { return None };
    let number = |value| from_redis_value_ref::<u16>(value).ok();
    // A node that is alone, or behind a load balancer, gives no host: it is where we found it.
    let host: Option<String> = from_redis_value_ref(host).ok()?;
    let host = host.as_deref().filter(|host| !host.is_empty()).unwrap_or(seed);
    Some(Shard {
        slots: number(first)?..=number(last)?,
        master: format!("{host}:{}", number(port)?),
    })
}

#[cfg(test)]
mod tests {
    use redis::cluster_routing::Slot;

    use super::*;

    #[test]
    fn every_slot_has_a_tag_that_the_client_routes_there() {
        for slot in 0..SLOTS {
            let key = format!("x:{}:{{other}}", slot_tag(slot));
            assert_eq!(Some(Slot::for_key(&key)), Slot::new(slot), "{key}");
        }
    }

    #[test]
    fn slots_agree_with_the_client_on_odd_braces() {
        for key in ["", "a", "{}", "{}{a}", "a{b}c", "{{a}}", "}a{", "库存{一}"] {
            assert_eq!(Slot::new(of_key(key.as_bytes())), Some(Slot::for_key(key)), "{key}");
        }
    }
}
