//! A connection that many tasks share, and that any of them can give up on.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

/// Holds the current connection. After it is retired, one task dials and the others wait for it.
pub(crate) struct Reconnecting<T> {
    current: parking_lot::RwLock<Option<Arc<Live<T>>>>,
    dialling: tokio::sync::Mutex<()>,
}

/// One connection. Retiring it never harms a newer one, however late the failure is noticed.
pub(crate) struct Live<T> {
    pub connection: T,
    pub retired: CancellationToken,
}

impl<T> Reconnecting<T> {
    pub fn new() -> Self {
        Self { current: None.into(), dialling: ().into() }
    }

    /// The current connection, or a new one from `dial`.
    pub async fn get<E, F>(&self, dial: impl FnOnce() -> F) -> Result<Arc<Live<T>>, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        if let Some(live) = self.usable() {
            return Ok(live);
        }
        let _turn = self.dialling.lock().await;
        if let Some(live) = self.usable() {
            return Ok(live);
        }
        // Boxed, or every request's future would carry the dialling state.
        Ok(self.replace(Box::pin(dial()).await?))
    }

    /// Makes `connection` the current one. Requests on the old one run their course.
    pub fn replace(&self, connection: T) -> Arc<Live<T>> {
        let live = Arc::new(Live { connection, retired: CancellationToken::new() });
        *self.current.write() = Some(Arc::clone(&live));
        live
    }

    /// The current connection, unless it has been retired.
    pub fn usable(&self) -> Option<Arc<Live<T>>> {
        self.current.read().clone().filter(|live| !live.retired.is_cancelled())
    }
}
