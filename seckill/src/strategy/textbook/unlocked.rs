//! No lock at all. Every buyer who reads the last unit before one of them writes is sold it.

use super::{adopt, read_then_write};
use crate::purchase::{Answer, Purchase};
use crate::strategy::Shop;

pub async fn buy(shop: &Shop, item: &str, purchase: Purchase) -> Answer {
    let keys = shop.store.keys(item);
    read_then_write(shop, &keys, adopt(shop, &keys).await?, purchase).await
}
