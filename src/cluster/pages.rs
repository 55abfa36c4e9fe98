//! Lists a collection of the whole cluster, a page at a time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    api::{Api, Failure},
    list::list,
    retry::wait_after,
};

/// As kubectl asks for.
const PAGE: usize = 500;
/// Twice Kubernetes' own target for a list of the whole cluster.
const PAGE_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_FRESH_STARTS: u32 = 5;

/// `collection` ends in `?` or `&`. A server that is busy is asked again, for up to a minute a page.
pub(super) async fn list_in_pages<T: Send + 'static>(
    api: &Api,
    collection: &str,
    decode: fn(&str) -> T,
) -> Result<Vec<T>, Failure> {
    let api = api.with_timeout(PAGE_TIMEOUT);
    let (mut all, mut token, mut fresh_starts) = (Vec::new(), String::new(), 0);
    let (mut failures, mut give_up_at) = (0, Instant::now() + PAGE_TIMEOUT);
    loop {
        let mut query = form_urlencoded::Serializer::new(format!("limit={PAGE}"));
        let query = query.extend_pairs((!token.is_empty()).then_some(("continue", &token)));
        match list(&api, format!("{collection}{}", query.finish()), decode).await {
            Ok((items, page)) => {
                all.extend(items);
                if page.next.is_empty() {
                    return Ok(all);
                }
                (token, failures, give_up_at) = (page.next, 0, Instant::now() + PAGE_TIMEOUT);
            }
            // The token has outlived etcd's history.
            Err(Failure { code: 410, .. }) if fresh_starts < MAX_FRESH_STARTS => {
                (all, token, fresh_starts) = (Vec::new(), String::new(), fresh_starts + 1);
            }
            Err(failure) => {
                let wait = wait_after(failures, &failure);
                if !matches!(failure.code, 429 | 500..) || Instant::now() + wait > give_up_at {
                    return Err(failure);
                }
                failures += 1;
                sleep(wait).await;
            }
        }
    }
}
