//! The bearer token that guards admin routes. There is no built-in one.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware;
use subtle::ConstantTimeEq;

use super::Problem;

/// The token that admin routes ask for. Without one, they are off.
#[derive(Clone, Default)]
pub struct AdminToken(Option<Arc<str>>);

impl AdminToken {
    /// An empty token, such as an unset shell variable leaves, counts as none.
    pub fn new(token: Option<&str>) -> Self {
        Self(token.map(str::trim).filter(|token| !token.is_empty()).map(Arc::from))
    }

    /// Puts every route of `routes` behind the token.
    pub fn protect<S: Clone + Send + Sync + 'static>(&self, routes: Router<S>) -> Router<S> {
        let token = self.clone();
        routes.route_layer(middleware::map_request(move |request: Request| {
            std::future::ready(token.check(request.headers()).map(|()| request))
        }))
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let Some(token) = &self.0 else {
            let detail = "admin routes are off: start the server with --admin-token";
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        };
        let offered = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked("bearer ".len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "));
        match offered {
            Some((_, offered)) if offered.trim_ascii().ct_eq(token.as_bytes()).into() => Ok(()),
            _ => Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "send the admin token as Authorization: Bearer",
            )),
        }
    }
}

impl std::fmt::Debug for AdminToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.0.is_some() { "AdminToken(set)" } else { "AdminToken(off)" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_configured_token_gets_in() {
        for (token, sent, refusal) in [
            (Some("abc"), "Bearer abc", None),
            (Some("abc"), "bearer  abc", None),
            (Some("abc"), "Bearer ab", Some(401)),
            (Some("abc"), "Basic  abc", Some(401)),
            (Some(""), "Bearer ", Some(403)),
            (None, "Bearer abc", Some(403)),
        ] {
            let headers = HeaderMap::from_iter([(header::AUTHORIZATION, sent.parse().unwrap())]);
            let problem = AdminToken::new(token).check(&headers).err();
            assert_eq!(problem.map(|problem| problem.status.as_u16()), refusal, "{token:?} {sent}");
        }
    }
}
