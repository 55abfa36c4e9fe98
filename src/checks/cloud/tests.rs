//! Each provider's documented replies, from a server on loopback that insists on its headers.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use crate::checks::tests::*;

const NONE: [&str; 0] = [];
const TOKEN: &str = "PUT /latest/api/token";

#[derive(Clone, Default)]
struct Service(Arc<Mutex<Routes>>);

#[derive(Default)]
struct Routes {
    /// By method and path. Any other gives 404.
    replies: BTreeMap<String, (u16, String)>,
    /// The header line without which a GET gives 401.
    header: String,
    requests: Vec<String>,
}

impl Service {
    fn start(provider: &str, header: &str) -> (Self, Node) {
        let (service, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        service.require(header);
        let endpoint = format!("http://{}/", listener.local_addr().unwrap());
        let routes = service.0.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let request = head[0].trim_end_matches(" HTTP/1.1");
                let mut routes = routes.lock().unwrap();
                let needed = match request {
                    TOKEN => "x-aws-ec2-metadata-token-ttl-seconds: ",
                    _ => &routes.header,
                };
                let (status, body) = match routes.replies.get(request) {
                    _ if !head.iter().any(|line| line.starts_with(needed)) => (401, ""),
                    Some((status, body)) => (*status, &**body),
                    None => (404, ""),
                };
                let reply = format!(
                    "HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
                routes.requests.push(request.to_owned());
                stream.write_all(reply.as_bytes()).unwrap();
            }
        });
        let keys = format!("provider: {provider}, endpoint: '{endpoint}'");
        (service, Node::configured("cloud", &keys))
    }

    fn require(&self, header: &str) {
        header.clone_into(&mut self.0.lock().unwrap().header);
    }

    fn set(&self, request: &str, status: u16, body: &str) {
        let replies = &mut self.0.lock().unwrap().replies;
        replies.insert(request.to_owned(), (status, body.to_owned()));
    }

    fn writes(&self) -> Vec<String> {
        let mut requests = self.0.lock().unwrap().requests.clone();
        requests.retain(|request| !request.starts_with("GET "));
        requests
    }
}

#[tokio::test]
async fn aws_gives_active_events_and_spot_notices_for_a_token_that_is_kept_until_it_is_refused() {
    const EVENTS: &str = "GET /latest/meta-data/events/maintenance/scheduled";
    const SPOT: &str = "GET /latest/meta-data/spot/instance-action";
    let (service, mut node) = Service::start("aws", "x-aws-ec2-metadata-token: one");
    service.set(TOKEN, 200, "one");
    assert_eq!(node.raised().await, NONE);
    let event = |state| {
        format!(
            r#"[{{"NotBefore": "21 Jan 2027 09:00:43 GMT", "Code": "system-reboot", "Description": "scheduled reboot",
            "EventId": "instance-event-0d59", "NotAfter": "21 Jan 2027 09:17:23 GMT", "State": "{state}"}}]"#
        )
    };
    service.set(EVENTS, 200, &event("active"));
    service.set(
        SPOT,
        200,
        r#"{"action": "terminate", "time": "2027-01-18T08:22:00Z"}"#,
    );
    assert_eq!(
        node.raised().await,
        [
            "MaintenanceScheduled: AWS has scheduled system-reboot, not before 21 Jan 2027 09:00:43 GMT (instance-event-0d59)",
            "PreemptionNotice: AWS will terminate this Spot instance at 2027-01-18T08:22:00Z",
        ]
    );
    service.set(SPOT, 404, "");
    service.set(TOKEN, 200, "two");
    service.require("x-aws-ec2-metadata-token: two");
    for state in ["completed", "canceled"] {
        service.set(EVENTS, 200, &event(state));
        assert_eq!(node.raised().await, NONE);
    }
    let rebalance = "GET /latest/meta-data/events/recommendations/rebalance";
    service.set(rebalance, 200, r#"{"noticeTime": "2027-01-18T08:22:00Z"}"#);
    assert!(
        !node
            .expect("PreemptionNotice", Raised, "rebalance")
            .await
            .can_raise()
    );
    assert_eq!(service.writes(), [TOKEN, TOKEN]);
    for (status, body, cause) in [(200, "<html>", "unknown format"), (500, "", "500")] {
        service.set(EVENTS, status, body);
        node.expect("MaintenanceScheduled", Unknown, cause).await;
    }
}

#[tokio::test]
async fn gce_gives_imminent_and_upcoming_maintenance_and_preemption() {
    let (service, mut node) = Service::start("gce", "metadata-flavor: Google");
    let set = |key, status, body| {
        service.set(
            &format!("GET /computeMetadata/v1/instance/{key}"),
            status,
            body,
        );
    };
    let (imminent, upcoming) = ("maintenance-event", "upcoming-maintenance?alt=json");
    node.expect("MaintenanceScheduled", Unknown, "404").await;
    set(imminent, 200, "NONE");
    set("preempted", 200, "FALSE");
    let not_yet = r#"{"error": "no notifications have been received yet, try again later"}"#;
    for (status, none) in [(200, "NONE"), (200, "\"NONE\""), (404, ""), (503, not_yet)] {
        set(upcoming, status, none);
        assert_eq!(node.raised().await, NONE);
    }
    for body in [
        r#"{"maintenance_status": "PENDING", "type": "SCHEDULED", "window_start_time": "2027-08-28T21:56:26Z"}"#,
        r#"{"maintenanceStatus": "PENDING", "maintenanceType": "SCHEDULED", "windowStartTime": "2027-08-28T21:56:26Z"}"#,
    ] {
        set(upcoming, 200, body);
        node.expect(
            "MaintenanceScheduled",
            Raised,
            "SCHEDULED, PENDING, from 2027-08-28T21:56:26Z",
        )
        .await;
    }
    set(upcoming, 200, "NONE");
    set(imminent, 200, "TERMINATE_ON_HOST_MAINTENANCE");
    set("preempted", 200, "TRUE");
    assert_eq!(
        node.raised().await,
        [
            "MaintenanceScheduled: Compute Engine is about to begin TERMINATE_ON_HOST_MAINTENANCE",
            "PreemptionNotice: Compute Engine is preempting this machine",
        ]
    );
    set(imminent, 200, "<html>");
    node.expect("MaintenanceScheduled", Unknown, "unknown format")
        .await;
    assert_eq!(service.writes(), NONE);
}

#[tokio::test]
async fn azure_gives_this_machines_events_and_not_a_neighbours_and_approves_none() {
    let (service, mut node) = Service::start("azure", "metadata: true");
    let schedule = |kind, machine| {
        let body = format!(
            r#"{{"DocumentIncarnation": 2, "Events": [{{"EventId": "C706", "EventStatus": "Scheduled",
            "EventType": "{kind}", "ResourceType": "VirtualMachine", "Resources": ["pool_12", "{machine}"],
            "NotBefore": "Mon, 11 Jan 2027 22:26:58 GMT", "EventSource": "Platform", "DurationInSeconds": 5}}]}}"#
        );
        service.set(
            "GET /metadata/scheduledevents?api-version=2020-07-01",
            200,
            &body,
        );
    };
    service.set(
        "GET /metadata/instance/compute/name?api-version=2021-02-01&format=text",
        200,
        "pool_1",
    );
    schedule("Reboot", "pool_1");
    let reboot = "MaintenanceScheduled: Azure has scheduled Reboot of pool_1, not before Mon, 11 Jan 2027 22:26:58 GMT (C706)";
    assert_eq!(node.raised().await, [reboot]);
    schedule("Preempt", "pool_1");
    node.expect("PreemptionNotice", Raised, "Preempt of pool_1")
        .await;
    schedule("Preempt", "pool_2");
    assert_eq!(node.raised().await, NONE);
    assert_eq!(service.writes(), NONE);
}

#[tokio::test]
async fn a_service_that_does_not_answer_is_unknown() {
    let mut node = Node::configured("cloud", "provider: aws, endpoint: 'http://127.0.0.1:1'");
    node.expect("PreemptionNotice", Unknown, "Connection refused")
        .await;
}
