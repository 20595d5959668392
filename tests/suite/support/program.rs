//! Other programs: curl, nginx, the examples.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::{DEADLINE, eventually};

const HINT: &str = "cannot start a program that the tests need; scripts/test installs them all";

/// Killed when dropped.
pub struct Program {
    pub process: Child,
    pub lines: Lines<BufReader<ChildStdout>>,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().expect(HINT);
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Starts a server, and waits until it listens.
    pub async fn serve(command: &mut Command, port: u16) -> Self {
        let program = Self::start(command);
        eventually("the server listens", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok())
            .await;
        program
    }

    /// Runs to a successful end, and returns the output.
    pub async fn run(command: &mut Command) -> String {
        let output = command.kill_on_drop(true).output().await.expect(HINT);
        let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success(), "{command:?} failed:\n{out}\n{err}");
        out.into()
    }

    pub async fn line_with(&mut self, part: &str) -> String {
        loop {
            let line = tokio::time::timeout(DEADLINE, self.lines.next_line()).await.unwrap().unwrap();
            if let Some(line) = Some(line.expect("the output ended")).filter(|line| line.contains(part)) {
                return line.trim().into();
            }
        }
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A file of this repository.
pub fn source(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
