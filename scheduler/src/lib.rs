//! A distributed cron on etcd that starts each run at most once.
