//! Enforcing a guard at the resource that it protects.
//!
//! A holder can be frozen between checking its guard and writing, and wake after the lock has
//! passed on. Only the resource can refuse that write, in the same atomic step that would make it.

/// A Lua function to put in front of a Redis script: `fence(key, issuer, token)`.
///
/// It returns false if the hash at `key` has seen a newer token from that issuer. Otherwise it
/// records the token in the field `fence:<issuer>`, and returns true. It works with a guard from
/// any back end.
///
/// Call it in the script that reads as well as in the one that writes. If only writes are fenced,
/// an old holder can still write between a new holder's read and its write.
///
/// ```
/// let write = [
///     baton_lock::fence::LUA,
///     "if not fence(KEYS[1], ARGV[1], ARGV[2]) then return 0 end
///      redis.call('HSET', KEYS[1], 'stock', ARGV[3])
///      return 1",
/// ]
/// .concat();
/// // Invoke it with the key, then guard.issuer(), guard.token() and the new stock.
/// # assert!(write.contains("local function fence"));
/// ```
pub const LUA: &str = include_str!("fence.lua");

/// A condition for an etcd transaction that holds only while etcd still has the guard's key.
///
/// The transaction must go to the cluster that granted the lock. A guard from another back end is
/// [`Error::Invalid`](crate::Error::Invalid).
#[cfg(feature = "etcd")]
pub fn etcd_compare(guard: &crate::Guard) -> Result<etcd_client::Compare, crate::Error> {
    use etcd_client::{Compare, CompareOp};

    let key = guard.hold.origin.etcd_key.as_deref();
    let key = key.ok_or_else(|| crate::connect::invalid("this guard is not from etcd"))?;
    Ok(Compare::create_revision(key, CompareOp::Equal, guard.token().cast_signed()))
}
