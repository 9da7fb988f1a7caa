//! Child processes that cannot outlive their test.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::{PATIENCE, eventually};

const LOG_LINES_SHOWN: usize = 40;

/// A running program. Its stdout is read by line, and its stderr is its log.
pub struct Process {
    name: String,
    child: Child,
    stdin: Option<ChildStdin>,
    /// In a mutex only so that threads can share a broker.
    stdout: Mutex<Receiver<String>>,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let arguments: Vec<_> = command.get_args().map(|it| it.to_string_lossy()).collect();
        let name = format!("{} {}", command.get_program().display(), arguments.join(" "));
        let log = NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen().unwrap());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{name}: {error}"));
        let (sender, stdout) = mpsc::channel();
        let lines = BufReader::new(child.stdout.take().unwrap()).split(b'\n').map_while(Result::ok);
        let mut lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Self { name, stdin: child.stdin.take(), child, stdout: Mutex::new(stdout), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The most memory that it has had resident. Only Linux tells.
    pub fn peak_memory_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        field.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// A program that has ended takes no input, which its exit status will show.
    pub fn write(&mut self, text: &str) {
        let _ = self.stdin.as_mut().expect("stdin is open").write_all(text.as_bytes());
    }

    pub fn close_input(&mut self) {
        self.stdin = None;
    }

    /// `None` once the program has closed its stdout.
    #[track_caller]
    pub fn next_line(&mut self) -> Option<String> {
        match self.stdout.get_mut().unwrap().recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("gave up waiting for {}", self.name),
            line => line.ok(),
        }
    }

    pub fn next_line_within(&mut self, limit: Duration) -> Option<String> {
        self.stdout.get_mut().unwrap().recv_timeout(limit).ok()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Closes stdin, and gives what the program has left to say.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.close_input();
        let mut stdout = String::new();
        while let Some(line) = self.next_line() {
            stdout.extend([&line, "\n"]);
        }
        let name = self.name.clone();
        let status = eventually(&format!("the end of {name}"), || self.exit_status());
        Finished { name, status, stdout, stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            // A backtrace would push the panic's message out of the last lines.
            let panic = lines.iter().position(|line| line.contains("panicked at"));
            let end =
                lines[panic.unwrap_or(lines.len()).saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- the end of the log of {}\n{end}", self.name);
        }
    }
}

#[derive(Debug)]
#[must_use = "say whether the program should succeed or fail"]
pub struct Finished {
    name: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Gives stdout.
    #[track_caller]
    pub fn succeeds(self) -> String {
        let Self { name, status, stdout, stderr } = self;
        assert!(status.success(), "{name}: {status}\n{stdout}{stderr}");
        stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    /// Checks that the program failed, and said `expected` on either stream.
    #[track_caller]
    pub fn fails_with(self, expected: &str) {
        let (name, said) = (self.name, self.stdout + &self.stderr);
        assert!(!self.status.success(), "{name} did not fail:\n{said}");
        assert!(said.contains(expected), "{name} did not say {expected:?}:\n{said}");
    }
}

/// Runs a command to its end.
pub trait Run {
    fn run_with_input(&mut self, input: &str) -> Finished;

    #[track_caller]
    fn run(&mut self) -> Finished {
        self.run_with_input("")
    }
}

impl Run for Command {
    #[track_caller]
    fn run_with_input(&mut self, input: &str) -> Finished {
        let mut process = Process::spawn(self);
        process.write(input);
        process.finish()
    }
}
