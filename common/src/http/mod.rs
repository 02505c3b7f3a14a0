//! Serving HTTP the same way in every binary, and calling out.

mod admin;
mod client;
mod ops;
mod problem;
mod server;

pub use self::admin::AdminToken;
pub use self::client::{Client, client};
pub use self::ops::ops_routes;
pub use self::problem::Problem;
pub use self::server::{listen, read_body, serve};
