//! Private Redis, etcd and ZooKeeper servers to pause, kill and cut off.
