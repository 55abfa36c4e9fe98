//! The agent as node-problem-detector is deployed: its flags, its files and its role.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{Agent, Node, Value, host::replace_file, json, text, unique, wait_until};

/// Prints the file `$1` but for its first line, which is the exit status. Each run adds a byte to
/// `$1.runs`.
const PLUGIN: &str = r#"#!/bin/sh
{ read -r status; cat; } <"$1"
echo >>"$1.runs"
[ "$status" != hang ] || exec sleep 600
exit "$status"
"#;

/// A token that has only the built-in role `system:node-problem-detector`.
pub fn token_bound_to(node: &Node, object: &Value) -> String {
    let (api, name) = (&node.cluster.api, unique("detector"));
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    api.create(accounts, &json!({"metadata": {"name": name}}));
    let binding = json!({
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": "system:node-problem-detector"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
    });
    api.create(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        &binding,
    );
    let request = json!({"spec": {"boundObjectRef": object}});
    let reply = api.create(&format!("{accounts}/{name}/token"), &request);
    let token = text(&reply["status"]["token"]).to_owned();
    wait_until("the role to come into force", || {
        (api.with_token(&token)
            .request("GET", &node.path(), &Value::Null))
        .is_ok()
    });
    token
}

/// `--apiserver-override` with that role. Its files go into `folder`.
pub fn access(node: &Node, folder: &Path) -> String {
    // So that the audit log names the Node.
    let token = token_bound_to(
        node,
        &json!({"apiVersion": "v1", "kind": "Node", "name": node.name}),
    );
    let kubeconfig = node.cluster.write_kubeconfig(folder, &token);
    format!(
        "--apiserver-override=https://unused?inClusterConfig=false&auth={}",
        kubeconfig.display()
    )
}

/// Starts either program on `node`, with its files in `folder`. node-problem-detector reads no path
/// but `/dev/kmsg`, so `kmsg` takes that place in mounts that only this process sees.
pub fn command(
    binary: &std::ffi::OsStr,
    kmsg: &Path,
    node: &Node,
    folder: &Path,
) -> std::process::Command {
    let bind = format!("mount -n --bind '{}' /dev/kmsg", kmsg.display());
    let mut command = super::unshared_command(&["--mount"], &bind);
    command.arg(binary);
    command
        .env("NODE_NAME", &node.name)
        .env("NODEVIGIL_STATE_DIR", folder);
    command
}

pub fn condition(kind: &str) -> Value {
    json!({"type": kind, "reason": format!("No{kind}"), "message": "all is well"})
}

pub fn temporary(reason: &str, pattern: &str) -> Value {
    json!({"type": "temporary", "reason": reason, "pattern": pattern})
}

pub fn permanent(kind: &str, reason: &str, pattern: &str) -> Value {
    json!({"type": "permanent", "condition": kind, "reason": reason, "pattern": pattern})
}

/// `base`, with the members of `more` put in.
pub fn with(mut base: Value, more: Value) -> Value {
    let (Value::Object(members), Value::Object(more)) = (&mut base, more) else {
        panic!("both must be objects");
    };
    members.extend(more);
    base
}

/// A plugin whose result is whatever was last `set`.
pub struct Plugin {
    result: PathBuf,
}

impl Plugin {
    pub fn new(folder: &Path) -> Self {
        let plugin = Self {
            result: folder.join(unique("plugin")),
        };
        let script = plugin.result.with_extension("sh");
        fs::write(&script, PLUGIN).unwrap();
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
        plugin.set("0", "fine");
        plugin
    }

    /// A rule on the condition `kind`, or a temporary one if that is empty.
    pub fn rule(&self, kind: &str, reason: &str) -> Value {
        json!({
            "type": if kind.is_empty() { "temporary" } else { "permanent" },
            "condition": kind, "reason": reason,
            "path": self.result.with_extension("sh"), "args": [self.result],
        })
    }

    /// `status` is a number, or `hang`.
    pub fn set(&self, status: &str, output: &str) {
        replace_file(&self.result, format!("{status}\n{output}\n"));
    }

    pub fn runs(&self) -> u64 {
        fs::metadata(self.result.with_extension("runs")).map_or(0, |file| file.len())
    }

    /// Waits until a run has begun and ended after this call.
    pub fn wait_for_whole_run(&self) {
        let before = self.runs();
        wait_until("the plugin to run", || self.runs() > before + 2);
    }
}

impl Agent {
    /// An agent with no `--config`, and no monitor yet.
    pub fn detector(node: Option<&Node>) -> Self {
        let mut agent = Self::standalone("");
        agent.args.clear();
        if let Some(node) = node {
            agent.args = vec![
                format!("--hostname-override={}", node.name),
                access(node, &agent.file("")),
            ];
        }
        agent
    }

    /// `kind` is `system-log`, `custom-plugin` or `system-stats`.
    pub fn monitor(self, kind: &str, config: &Value) -> Self {
        let file = self.file(&format!("monitor{}.json", self.args.len()));
        fs::write(&file, config.to_string()).unwrap();
        self.arg(format!("--config.{kind}-monitor={}", file.display()))
    }

    /// A monitor of `kmsg` that declares the condition `Broken`.
    pub fn kernel_monitor(self, more: Value) -> Self {
        let base = json!({
            "plugin": "kmsg", "logPath": self.file("kmsg"), "lookback": "5m",
            "source": "kernel-monitor", "conditions": [condition("Broken")],
        });
        self.monitor("system-log", &with(base, more))
    }

    /// A monitor that declares the condition `Broken`, and runs its plugins often.
    pub fn plugin_monitor(self, settings: Value, rules: &[Value]) -> Self {
        let config = json!({
            "plugin": "custom", "source": "plugin-monitor", "conditions": [condition("Broken")], "rules": rules,
            "pluginConfig": with(json!({"invoke_interval": "100ms", "timeout": "10m"}), settings),
        });
        self.monitor("custom-plugin", &config)
    }
}
