//! Fair, fenced distributed locks on Redis, Redlock, etcd and ZooKeeper.
