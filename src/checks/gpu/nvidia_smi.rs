//! Finds and runs the node's `nvidia-smi`, which must fit its driver and so cannot be in our image.

use std::{
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use nix::unistd::{chdir, chroot};

use super::report::{self, Gpu};
use crate::{
    checks::context::{CheckContext, NoResult},
    host::Host,
    model::{text::one_line_of, time::show_duration},
    plugins::{End, Ran, StartError},
};

const NAME: &str = "nvidia-smi";
/// With no persistence daemon, it first starts each GPU.
const TIMEOUT: Duration = Duration::from_secs(20);
/// One GPU's report can pass 120 kB.
const MAX_OUTPUT: usize = 8 << 20;
/// Each root that has the driver's libraries, with the program's folder in it.
const PLACES: [(&str, &str); 7] = [
    // The GPU Operator's driver container
    ("/run/nvidia/driver", "/usr/bin"),
    ("/", "/usr/bin"),
    ("/", "/usr/local/bin"),
    ("/", "/opt/bin"),
    ("/", "/usr/local/nvidia/bin"),
    // GKE and Bottlerocket
    ("/", "/home/kubernetes/bin/nvidia/bin"),
    ("/", "/usr/libexec/nvidia/tesla/bin"),
];

/// One of the node's programs.
struct Found {
    root: PathBuf,
    in_root: PathBuf,
    /// As the agent sees it.
    outside: PathBuf,
}

/// `configured` is empty if the program is to be looked for.
pub async fn run(cx: &mut CheckContext, configured: &Path) -> Result<Vec<Gpu>, NoResult> {
    let path = configured.to_owned();
    let found = cx.blocking(NAME, move |host| find(host, &path)).await?;
    let query = async |mut command: Command| {
        command.args(["-q", "-x"]);
        cx.plugins()
            .run_helper(NAME, command, TIMEOUT, MAX_OUTPUT + 1)
            .await
    };
    let ran = match found {
        Some(found) => match query(chrooted(&found)).await {
            // Without the right to change its root, the agent's own libraries may still do.
            Err(StartError::Io(_)) => query(Command::new(found.outside)).await,
            ran => ran,
        },
        None if configured.is_absolute() => query(Command::new(configured)).await,
        None => query(Command::new(NAME)).await,
    };
    let ran = ran.map_err(|error| format!("cannot run {NAME}: {error}"));
    ran.and_then(|ran| read(&ran))
        .map_err(NoResult::CannotCheck)
}

fn find(host: &Host, configured: &Path) -> Option<Found> {
    let at = |root: &str, in_root: PathBuf| {
        let root = host.resolve(root).ok()?;
        let outside = Host::new(&root).resolve(&in_root).ok()?;
        outside.is_file().then_some(Found {
            root,
            in_root,
            outside,
        })
    };
    if configured.is_absolute() {
        return at("/", configured.to_owned());
    }
    PLACES
        .iter()
        .find_map(|(root, folder)| at(root, Path::new(folder).join(NAME)))
}

#[expect(
    unsafe_code,
    reason = "the standard library has no stable way to give a child another root"
)]
fn chrooted(found: &Found) -> Command {
    let (mut command, root) = (Command::new(&found.in_root), found.root.clone());
    // SAFETY: between fork and exec this makes two system calls. nix copies a path below 1 KiB to the stack.
    unsafe {
        command.pre_exec(move || {
            chroot(&root)
                .and_then(|()| chdir("/"))
                .map_err(io::Error::from)
        });
    }
    command
}

fn read(
    Ran {
        end,
        output,
        errors,
    }: &Ran,
) -> Result<Vec<Gpu>, String> {
    if *end == End::TimedOut {
        return Err(format!(
            "{NAME} gave no answer within {}",
            show_duration(TIMEOUT)
        ));
    }
    if output.len() > MAX_OUTPUT {
        return Err(format!("{NAME} printed over {} MiB", MAX_OUTPUT >> 20));
    }
    // It can report the other GPUs, and still fail for one.
    report::parse(output).map_err(|cause| {
        let printed = String::from_utf8_lossy(if errors.is_empty() { output } else { errors });
        match end {
            End::Exited(0) => format!("cannot read the report of {NAME}: {cause}"),
            End::Exited(status) => format!(
                "{NAME} exited with {status}: {}",
                one_line_of(&printed, 200)
            ),
            _ => format!("{NAME} died of a signal"),
        }
    })
}
