//! Stands between an agent and the real API server, for answers that the server gives only by chance.

use std::{
    collections::VecDeque,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use super::{Agent, Api, Node, Value, json};

/// In seconds. The agent's own first pauses are shorter.
const RETRY_AFTER: u64 = 2;

#[derive(Clone, Default)]
pub struct Proxy(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    /// The status that every request gets instead of the server's answer.
    fault: Option<u16>,
    connections: Vec<TcpStream>,
    hooks: VecDeque<Hook>,
    /// The answer to each list of pods that a server's cache may give.
    cached_pods: Option<Value>,
    /// The path and the time of each request that got the fault.
    refused: Vec<(String, Instant)>,
}

type Hook = Box<dyn FnOnce() -> Option<(u16, Value)> + Send>;

impl Proxy {
    /// Points the agent, which must not run yet, at a new proxy.
    pub fn before(agent: &Agent, node: &Node) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut kubeconfig: Value =
            serde_json::from_slice(&fs::read(agent.file("kubeconfig")).unwrap()).unwrap();
        kubeconfig["clusters"][0]["cluster"]["server"] =
            format!("http://{}", listener.local_addr().unwrap()).into();
        fs::write(agent.file("kubeconfig"), kubeconfig.to_string()).unwrap();
        let (proxy, api) = (
            Self::default(),
            node.cluster.api.with_token(&node.agent_token()),
        );
        let shared = proxy.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (proxy, api) = (shared.clone(), api.clone());
                thread::spawn(move || {
                    proxy.relay(&stream, &api).ok();
                    stream.shutdown(Shutdown::Both).ok();
                });
            }
        });
        proxy
    }

    /// Cuts the open watches, and answers all that follows with `status`.
    pub fn fail_with(&self, status: u16) {
        let mut shared = self.0.lock().unwrap();
        shared.fault = Some(status);
        for connection in shared.connections.drain(..) {
            connection.shutdown(Shutdown::Both).ok();
        }
    }

    /// Runs `hook` while the agent's next write of taints waits. A status and body that it returns
    /// stand in for the server's. Several hooks take one write each, in order.
    pub fn on_next_taint_write(
        &self,
        hook: impl FnOnce() -> Option<(u16, Value)> + Send + 'static,
    ) {
        self.0.lock().unwrap().hooks.push_back(Box::new(hook));
    }

    /// Acts as a server whose cache of pods has stopped at this list, and which ignores a lower bound.
    pub fn serve_cached_pods(&self, list: Value) {
        self.0.lock().unwrap().cached_pods = Some(list);
    }

    /// For each two refused requests in a row to a path that holds `part`: whether `Retry-After` was kept.
    pub fn waits(&self, part: &str) -> Vec<bool> {
        let shared = self.0.lock().unwrap();
        let times: Vec<_> = (shared.refused.iter())
            .filter(|(path, _)| path.contains(part))
            .map(|(_, time)| *time)
            .collect();
        times
            .windows(2)
            .map(|two| two[1] - two[0] >= Duration::from_secs(RETRY_AFTER))
            .collect()
    }

    /// Ends each open watch as the server does when its `resourceVersion` has been compacted.
    pub fn expire_watches(&self) {
        let status =
            json!({"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410});
        for mut connection in self.0.lock().unwrap().connections.drain(..) {
            writeln!(connection, "{}", json!({"type": "ERROR", "object": status})).ok();
            connection.shutdown(Shutdown::Both).ok();
        }
    }

    pub fn heal(&self) {
        self.0.lock().unwrap().fault = None;
    }

    fn relay(&self, mut stream: &TcpStream, api: &Api) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let header = |name: &str| {
            head.iter()
                .find_map(|line| line.strip_prefix(name))
                .unwrap_or_default()
        };
        let [method, path, _] = header("").split(' ').collect::<Vec<_>>()[..] else {
            return Ok(());
        };
        let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
        reader.read_exact(&mut body)?;

        let mut shared = self.0.lock().unwrap();
        if let Some(status) = shared.fault {
            shared.refused.push((path.to_owned(), Instant::now()));
            let body =
                json!({"kind": "Status", "code": status, "message": "a fault of the test's"});
            return write!(
                stream,
                "HTTP/1.1 {status} Fault\r\nretry-after: {RETRY_AFTER}\r\nconnection: close\r\n\r\n{body}"
            );
        }
        let may_be_cached = path.contains("/pods?")
            && path.contains("resourceVersion=")
            && !path.contains("watch=");
        if let Some(list) = shared.cached_pods.as_ref().filter(|_| may_be_cached) {
            return write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{list}");
        }
        shared.connections.push(stream.try_clone()?);
        let writes_taints = String::from_utf8_lossy(&body).contains("/spec/taints");
        let hook = shared.hooks.pop_front_if(|_| writes_taints);
        drop(shared);
        if let Some((status, body)) = hook.and_then(|hook| hook()) {
            return write!(
                stream,
                "HTTP/1.1 {status} Hook\r\nconnection: close\r\n\r\n{body}"
            );
        }
        let method = if method == "PATCH" {
            header("content-type: ")
        } else {
            method
        };
        let response = api
            .send(
                method,
                path,
                &serde_json::from_slice(&body).unwrap_or_default(),
            )
            .map_err(io::Error::other)?;
        write!(
            stream,
            "HTTP/1.1 {}\r\nconnection: close\r\n\r\n",
            response.status()
        )?;
        io::copy(&mut response.into_body().into_reader(), &mut stream).map(drop)
    }
}
