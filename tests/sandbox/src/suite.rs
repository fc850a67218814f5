//! The end-to-end harness: suites of tests that share a sandbox, behind `cargo test`'s usual command line.

use std::{
    any::{Any, type_name_of_val},
    env,
    panic::AssertUnwindSafe,
    path::PathBuf,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
    time::Instant,
};

use futures::{FutureExt, future::LocalBoxFuture};
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::{
    runtime::Runtime,
    sync::{Mutex, OnceCell, OwnedSemaphorePermit, Semaphore, watch},
};

use crate::{Error, Neighbour, Options, Programs, Result, Sandbox, host::Capacity};

const TESTS_AT_ONCE: u32 = 6;
/// Unoptimised futures poll in large frames, and the crash sweep's outgrow a thread's default 2 MiB.
const STACK_BYTES: usize = 16 << 20;

/// Tests that share one sandbox. It starts only if one of them is selected, and must end with no breach.
pub struct Suite {
    name: String,
    /// What the name of the next test to be added starts with.
    prefix: String,
    options: Options,
    tests: Vec<Test>,
    ignored: bool,
    /// Whether the next test to be added has what it needs.
    can_run: bool,
}

struct Test {
    name: String,
    exclusive: bool,
    can_run: bool,
    body: Box<dyn FnOnce(Sandbox) -> LocalBoxFuture<'static, Result> + Send>,
}

impl Suite {
    pub fn new(name: impl Into<String>, mut options: Options) -> Self {
        options.one_core_each = true;
        let name = name.into();
        Self {
            prefix: name.clone(),
            name,
            options,
            tests: Vec::new(),
            ignored: false,
            can_run: true,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tests that follow are named as if they had a suite of their own, but share this one's sandbox.
    pub fn section(mut self, name: &str) -> Self {
        name.clone_into(&mut self.prefix);
        self
    }

    /// The tests that follow are reported as ignored unless this holds.
    pub fn only_if(mut self, can_run: bool) -> Self {
        self.can_run = can_run;
        self
    }

    /// Adds a test, named after its function, that runs beside the others and so keeps to its own namespace.
    pub fn test<R>(self, body: impl FnOnce(Sandbox) -> R + Send + 'static) -> Self
    where
        R: Future<Output = Result> + 'static,
    {
        self.add(function_name(&body), false, body)
    }

    /// Adds a test that has the sandbox to itself, after the shared ones and in the order added.
    /// [`Sandbox::clear_faults`] follows it.
    pub fn exclusive<R>(self, body: impl FnOnce(Sandbox) -> R + Send + 'static) -> Self
    where
        R: Future<Output = Result> + 'static,
    {
        self.add(function_name(&body), true, body)
    }

    pub fn test_named<R>(
        self,
        name: impl AsRef<str>,
        body: impl FnOnce(Sandbox) -> R + Send + 'static,
    ) -> Self
    where
        R: Future<Output = Result> + 'static,
    {
        self.add(name.as_ref(), false, body)
    }

    pub fn exclusive_named<R>(
        self,
        name: impl AsRef<str>,
        body: impl FnOnce(Sandbox) -> R + Send + 'static,
    ) -> Self
    where
        R: Future<Output = Result> + 'static,
    {
        self.add(name.as_ref(), true, body)
    }

    /// Uses these folders under `VOLWARDEN_UPSTREAM_CRDS`. Without that variable the suite is ignored.
    pub fn upstream_crds(mut self, folders: &[&str]) -> Self {
        match env::var_os("VOLWARDEN_UPSTREAM_CRDS").map(PathBuf::from) {
            Some(root) => self
                .options
                .crd_folders
                .extend(folders.iter().map(|folder| root.join(folder))),
            None => self.ignored = true,
        }
        self
    }

    /// Runs those of these programs that the folder in `VOLWARDEN_NEIGHBOURS` holds, and installs its `crds`.
    pub fn neighbours(mut self, wanted: &[Neighbour]) -> Self {
        let Some(folder) = env::var_os("VOLWARDEN_NEIGHBOURS").map(PathBuf::from) else {
            return self;
        };
        for &neighbour in wanted {
            let program = folder.join(neighbour.to_string());
            // A mistyped folder must fail the suite, and not pass it on the stand-ins.
            if program.exists() || !folder.is_dir() {
                self.options = self.options.neighbour(neighbour, program);
            }
        }
        let crds = Some(folder.join("crds")).filter(|crds| crds.is_dir());
        self.options.crd_folders.extend(crds);
        self
    }

    /// The same for programs that have no stand-in, so that without them the tests that follow are ignored.
    pub fn only_with(self, needed: &[Neighbour]) -> Self {
        let suite = self.neighbours(needed);
        let has_all = needed.iter().all(|it| suite.options.neighbours.has(*it));
        suite.only_if(has_all)
    }

    /// Runs that folder's snapshot controller, unless it is too old for tests that use more than v1beta1.
    pub fn recent_snapshot_controller(self) -> Self {
        let with_stand_in = self.options.clone();
        let mut suite = self.neighbours(&[Neighbour::SnapshotController]);
        let older_crds = suite.options.neighbours.group_crds();
        if older_crds.is_ok_and(|crds| !crds.is_empty()) {
            suite.options = with_stand_in;
        }
        suite
    }

    fn add<R>(
        mut self,
        name: &str,
        exclusive: bool,
        body: impl FnOnce(Sandbox) -> R + Send + 'static,
    ) -> Self
    where
        R: Future<Output = Result> + 'static,
    {
        let name = format!("{}::{name}", self.prefix);
        self.tests.push(Test {
            name,
            exclusive,
            can_run: self.can_run,
            body: Box::new(|sandbox| body(sandbox).boxed_local()),
        });
        self
    }

    fn into_trials(mut self, harness: &Arc<Harness>, arguments: &Arguments) -> Vec<Trial> {
        if let Err(reason) = self.options.check_machine() {
            let skip = |test: Test| {
                let skipped = Completion::ignored_with(&reason);
                Trial::ignorable_test(test.name, || Ok(skipped))
            };
            return self.tests.into_iter().map(skip).collect();
        }
        let run = Arc::new(SuiteRun {
            harness: harness.clone(),
            name: self.name,
            options: self.options,
            sandbox: Mutex::default(),
            turns: Semaphore::new(TESTS_AT_ONCE as usize),
            started: watch::Sender::new(0),
            remaining: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
        });
        self.tests.sort_by_key(|test| test.exclusive);
        let mut selected = 0;
        let trials = self.tests.into_iter().map(|test| {
            let (run, position) = (run.clone(), selected);
            let ignored = self.ignored || !test.can_run;
            let trial = Trial::test(test.name.clone(), move || {
                let body = move || run.harness.runtime.block_on(run.test(test, position));
                let running = thread::Builder::new().stack_size(STACK_BYTES).spawn(body)?;
                Ok(running
                    .join()
                    .unwrap_or_else(|panic| Err(panic_message(&*panic)))?)
            });
            let trial = trial.with_ignored_flag(ignored);
            selected +=
                usize::from(!arguments.is_filtered_out(&trial) && !arguments.is_ignored(&trial));
            trial
        });
        let trials = trials.collect();
        run.remaining.store(selected, Ordering::SeqCst);
        trials
    }
}

fn function_name<F>(function: &F) -> &'static str {
    type_name_of_val(function)
        .rsplit("::")
        .next()
        .unwrap_or_default()
}

/// The whole of an end-to-end binary's `main`. `plain` are the tests that need no sandbox.
pub fn run_suites(suites: impl IntoIterator<Item = Suite>, plain: Vec<Trial>) -> Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    let harness = Arc::new(Harness {
        runtime: Runtime::new()?,
        programs: OnceCell::new(),
        capacity: Capacity::of_this_machine(),
        timed_from: env::var_os("VOLWARDEN_TIMINGS").map(|_| Instant::now()),
    });
    let trials: Vec<_> = suites
        .into_iter()
        .flat_map(|suite| suite.into_trials(&harness, &arguments))
        .chain(plain)
        .collect();
    // A thread for each test, since most only wait their turn and must not keep another suite from starting.
    arguments.test_threads.get_or_insert(trials.len().max(2));
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

struct Harness {
    runtime: Runtime,
    programs: OnceCell<Result<Programs>>,
    capacity: Capacity,
    /// When the run began, if `VOLWARDEN_TIMINGS` is set.
    timed_from: Option<Instant>,
}

impl Harness {
    async fn timed<T>(&self, what: &str, work: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let outcome = work.await;
        if let Some(start) = self.timed_from {
            let (at, took) = (began - start, began.elapsed());
            let (at, took) = (at.as_secs_f64(), took.as_secs_f64());
            eprintln!("timing: at {at:6.1} s, took {took:5.1} s: {what}");
        }
        outcome
    }
}

struct SuiteRun {
    harness: Arc<Harness>,
    name: String,
    options: Options,
    sandbox: Mutex<Stage>,
    turns: Semaphore,
    /// How many tests have had their turn. Threads race, so this is what keeps them in order.
    started: watch::Sender<usize>,
    remaining: AtomicUsize,
    failed: AtomicBool,
}

#[derive(Default)]
enum Stage {
    #[default]
    Down,
    Up {
        sandbox: Sandbox,
        _place: OwnedSemaphorePermit,
    },
    Broken,
}

impl SuiteRun {
    async fn test(&self, test: Test, position: usize) -> Result {
        let outcome = self.take_turn(test, position).await;
        self.failed.fetch_or(outcome.is_err(), Ordering::SeqCst);
        if self.remaining.fetch_sub(1, Ordering::SeqCst) == 1 {
            return outcome.and(self.tear_down().await);
        }
        outcome
    }

    async fn take_turn(&self, test: Test, position: usize) -> Result {
        let turns = if test.exclusive { TESTS_AT_ONCE } else { 1 };
        let sandbox = self.sandbox().await?;
        let mut started = self.started.subscribe();
        started
            .wait_for(|started| *started == position)
            .await
            .map_err(Error::failed)?;
        let _turn = self
            .turns
            .acquire_many(turns)
            .await
            .map_err(Error::failed)?;
        self.started.send_replace(position + 1);

        let body = AssertUnwindSafe((test.body)(sandbox.clone())).catch_unwind();
        let body = self.harness.timed(&test.name, body);
        let finished = tokio::select! {
            finished = body => finished,
            exit = sandbox.failure(), if !self.options.neighbours.programs.is_empty() => Ok(Err(exit)),
        };
        let outcome = finished.unwrap_or_else(|panic| Err(panic_message(&*panic)));
        let outcome = outcome.map_err(|error| sandbox.explain(error));
        if test.exclusive {
            outcome.and(sandbox.clear_faults().await)
        } else {
            outcome
        }
    }

    async fn sandbox(&self) -> Result<Sandbox> {
        let mut stage = self.sandbox.lock().await;
        match &*stage {
            Stage::Up { sandbox, .. } => Ok(sandbox.clone()),
            Stage::Broken => Err(Error::failed(
                "the suite's sandbox did not start; another of its tests says why",
            )),
            Stage::Down => {
                *stage = Stage::Broken;
                let alone = self.options.neighbours.have_fixed_ports();
                let place = self.harness.capacity.reserve(alone).await?;
                let programs = self.harness.programs.get_or_init(Programs::prepare).await;
                let programs = programs.as_ref().map_err(Error::failed)?;
                let starting = Box::pin(Sandbox::start(programs, self.options.clone()));
                let what = format!("the start of {}", self.name);
                let sandbox = self.harness.timed(&what, starting).await?;
                *stage = Stage::Up {
                    sandbox: sandbox.clone(),
                    _place: place,
                };
                Ok(sandbox)
            }
        }
    }

    async fn tear_down(&self) -> Result {
        let stage = std::mem::take(&mut *self.sandbox.lock().await);
        let Stage::Up { sandbox, .. } = &stage else {
            return Ok(());
        };
        let safe = match sandbox.failure().now_or_never() {
            Some(exit) => Err(exit),
            None => sandbox.ensure_no_breach().await,
        };
        if safe.is_err() || self.failed.load(Ordering::SeqCst) {
            sandbox.stop_keeping_logs().await;
        } else {
            sandbox.stop().await;
        }
        safe.map_err(|error| {
            Error::Failed(format!(
                "at the end of the suite, so perhaps from another test: {error}"
            ))
        })
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> Error {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref::<&str>().copied());
    Error::Failed(format!("the test panicked: {}", text.unwrap_or_default()))
}
