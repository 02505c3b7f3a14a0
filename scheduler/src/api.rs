//! The command line's operations over HTTP. All need the admin token, since they run commands and
//! show their output.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use baton_common::http::{AdminToken, Problem, read_body};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{IntoParams, OpenApi, ToSchema};

use crate::files::{LARGEST_FILE, as_text, crontab, parse_toml};
use crate::job::{Fields, Preview};
use crate::{Change, ChangeKind, Client, Error, JobStatus, NodeStatus, Plan, Run};

const LARGEST_JOB_BODY: usize = 256 * 1024;
/// How many requests that may hold a whole file, listing or history are served at once.
const MOST_BULKY: usize = 4;

type Reply<T> = Result<Json<T>, Problem>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Baton scheduler"),
    paths(list, show, save, remove, runs, pause, resume, trigger, nodes, apply, import, next),
    security(("admin" = []))
)]
struct Document;

pub(crate) fn routes(client: Client, admin: &AdminToken) -> Router {
    let bulky = Router::new()
        .route("/jobs", get(list))
        .route("/jobs/{name}/runs", get(runs))
        .route("/apply", post(apply))
        .route("/import", post(import))
        .route("/next", get(next))
        .route_layer(from_fn_with_state(Arc::new(Semaphore::new(MOST_BULKY)), on_own_thread));
    let routes = bulky
        .route("/jobs/{name}", get(show).put(save).delete(remove))
        .route("/jobs/{name}/pause", post(pause))
        .route("/jobs/{name}/resume", post(resume))
        .route("/jobs/{name}/trigger", post(trigger))
        .route("/nodes", get(nodes));
    admin.protect(routes).with_state(client)
}

pub(crate) fn openapi() -> serde_json::Result<String> {
    let mut document = Document::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("admin", bearer);
    document.to_json()
}

/// Every job.
#[utoipa::path(get, path = "/jobs", responses((status = OK, body = Vec<JobStatus>)))]
async fn list(State(client): State<Client>) -> Reply<Vec<JobStatus>> {
    Ok(Json(client.list().await?))
}

/// One job.
#[utoipa::path(get, path = "/jobs/{name}", params(("name" = String, Path)),
    responses((status = OK, body = JobStatus), (status = NOT_FOUND)))]
async fn show(State(client): State<Client>, Path(name): Path<String>) -> Reply<JobStatus> {
    Ok(Json(client.show(&name).await?))
}

/// Adds a job, or replaces the one of that name.
#[utoipa::path(put, path = "/jobs/{name}", params(("name" = String, Path)), request_body = Fields,
    responses((status = CREATED, body = Change), (status = OK, body = Change), (status = BAD_REQUEST)))]
async fn save(
    State(client): State<Client>,
    Path(name): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Change>), Problem> {
    let fields: Fields = serde_json::from_slice(&read_body(body, LARGEST_JOB_BODY).await?)
        .map_err(|error| Problem::bad_request(error.to_string()))?;
    if !fields.name.is_empty() && fields.name != name {
        return Err(Problem::bad_request("the body names another job than the path does"));
    }
    let change = client.save(vec![Fields { name, ..fields }.try_into()?]).await?.remove(0);
    let is_new = change.kind == ChangeKind::Added;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(change)))
}

/// Removes a job and its history.
#[utoipa::path(delete, path = "/jobs/{name}", params(("name" = String, Path)),
    responses((status = NO_CONTENT), (status = NOT_FOUND)))]
async fn remove(
    State(client): State<Client>,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    client.remove(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RunsQuery {
    /// Only the latest so many.
    last: Option<usize>,
}

/// A job's runs, oldest first.
#[utoipa::path(get, path = "/jobs/{name}/runs", params(("name" = String, Path), RunsQuery),
    responses((status = OK, body = Vec<Run>), (status = NOT_FOUND)))]
async fn runs(
    State(client): State<Client>,
    Path(name): Path<String>,
    Query(query): Query<RunsQuery>,
) -> Reply<Vec<Run>> {
    Ok(Json(client.latest_runs(&name, query.last.unwrap_or(usize::MAX)).await?))
}

/// Stops a job's schedule.
#[utoipa::path(post, path = "/jobs/{name}/pause", params(("name" = String, Path)),
    responses((status = OK, body = JobStatus), (status = NOT_FOUND)))]
async fn pause(client: State<Client>, name: Path<String>) -> Reply<JobStatus> {
    client.pause(&name).await?;
    show(client, name).await
}

/// Starts a job's schedule again, with no backlog.
#[utoipa::path(post, path = "/jobs/{name}/resume", params(("name" = String, Path)),
    responses((status = OK, body = JobStatus), (status = NOT_FOUND)))]
async fn resume(client: State<Client>, name: Path<String>) -> Reply<JobStatus> {
    client.resume(&name).await?;
    show(client, name).await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct TriggerQuery {
    /// Answer with the run's last attempt, once it has finished.
    wait: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Triggered {
    #[schema(value_type = String, format = DateTime)]
    pub scheduled_at: jiff::Timestamp,
}

/// Runs a job once, now.
#[utoipa::path(post, path = "/jobs/{name}/trigger", params(("name" = String, Path), TriggerQuery),
    responses((status = ACCEPTED, body = Triggered), (status = OK, body = Run), (status = CONFLICT)))]
async fn trigger(
    State(client): State<Client>,
    Path(name): Path<String>,
    Query(query): Query<TriggerQuery>,
) -> Result<Response, Problem> {
    let scheduled_at = client.trigger(&name).await?;
    Ok(if query.wait {
        Json(client.wait_for(&name, scheduled_at).await?).into_response()
    } else {
        (StatusCode::ACCEPTED, Json(Triggered { scheduled_at })).into_response()
    })
}

/// The live nodes.
#[utoipa::path(get, path = "/nodes", responses((status = OK, body = Vec<NodeStatus>)))]
async fn nodes(State(client): State<Client>) -> Reply<Vec<NodeStatus>> {
    Ok(Json(client.nodes().await?))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ApplyQuery {
    /// Remove every job that the file does not name.
    prune: bool,
    /// Say what would change, and change nothing.
    dry_run: bool,
}

/// Saves the jobs of a TOML file.
#[utoipa::path(post, path = "/apply", params(ApplyQuery),
    request_body(content = String, content_type = "application/toml"),
    responses((status = OK, body = Vec<Change>), (status = BAD_REQUEST)))]
async fn apply(
    State(client): State<Client>,
    Query(ApplyQuery { prune, dry_run }): Query<ApplyQuery>,
    body: Body,
) -> Reply<Vec<Change>> {
    let jobs = parse_toml(as_text(&read_body(body, LARGEST_FILE).await?)?)?;
    Ok(Json(client.apply(Plan { jobs, prune: prune.then(String::new), dry_run }).await?))
}

#[derive(Serialize, ToSchema)]
struct Imported {
    changes: Vec<Change>,
    /// How the jobs will differ from what cron did.
    notes: Vec<String>,
}

/// Saves the jobs of a crontab.
#[utoipa::path(post, path = "/import", params(crontab::Options), request_body = String,
    responses((status = OK, body = Imported), (status = BAD_REQUEST)))]
async fn import(
    State(client): State<Client>,
    Query(options): Query<crontab::Options>,
    body: Body,
) -> Reply<Imported> {
    let mut import = crontab::parse(as_text(&read_body(body, LARGEST_FILE).await?)?, &options)?;
    import.note_leftovers(&client).await?;
    Ok(Json(Imported { changes: client.apply(import.plan).await?, notes: import.notes }))
}

/// The next times of a cron expression.
#[utoipa::path(get, path = "/next", params(Preview),
    responses((status = OK, body = Vec<String>), (status = BAD_REQUEST)))]
async fn next(Query(preview): Query<Preview>) -> Reply<Vec<String>> {
    Ok(Json(preview.times()?))
}

/// Seconds of parsing or encoding on the runtime's threads would hold up the node's runs and lease.
async fn on_own_thread(
    State(turns): State<Arc<Semaphore>>,
    request: Request,
    handler: Next,
) -> Result<Response, Problem> {
    let turn = turns.acquire_owned().await;
    let served = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        Handle::current().block_on(handler.run(request))
    });
    Ok(served.await.map_err(|panic| Error::Io(panic.into()))?)
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Exists(_) | Error::Busy(_) => StatusCode::CONFLICT,
            Error::Etcd(_) | Error::Lock(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Unreadable { .. } | Error::Io(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}
