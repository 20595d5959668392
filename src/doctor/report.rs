//! Findings, grouped by topic and passed on as they are made.

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Fine,
    Warning,
    Fault,
}

pub struct Finding {
    pub level: Level,
    pub topic: &'static str,
    pub message: String,
    pub remedy: Option<String>,
}

pub struct Report<'a> {
    on_finding: &'a mut dyn FnMut(Finding),
    topic: &'static str,
    has_problem: bool,
}

impl<'a> Report<'a> {
    pub fn new(on_finding: &'a mut dyn FnMut(Finding), topic: &'static str) -> Self {
        Self { on_finding, topic, has_problem: false }
    }

    pub fn begin(&mut self, topic: &'static str) {
        self.topic = topic;
        self.has_problem = false;
    }

    pub fn topic(&self) -> &'static str {
        self.topic
    }

    /// Whether the current topic has had a fault or a warning.
    pub fn has_problem(&self) -> bool {
        self.has_problem
    }

    pub fn fault(&mut self, message: String, remedy: impl Into<String>) {
        self.problem(Level::Fault, message, remedy.into());
    }

    pub fn warn(&mut self, message: String, remedy: impl Into<String>) {
        self.problem(Level::Warning, message, remedy.into());
    }

    /// Reports the topic as fine, unless it has had a problem.
    pub fn pass(&mut self, message: impl Into<String>) {
        if !self.has_problem {
            (self.on_finding)(Finding { level: Level::Fine, topic: self.topic, message: message.into(), remedy: None });
        }
    }

    fn problem(&mut self, level: Level, message: String, remedy: String) {
        self.has_problem = true;
        (self.on_finding)(Finding { level, topic: self.topic, message, remedy: Some(remedy) });
    }
}
