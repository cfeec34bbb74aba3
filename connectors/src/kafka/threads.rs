//! Threads that nobody waits for.
//!
//! Dropping a thread's handle detaches it. glibc's `pthread_detach` can crash if the thread is ending just
//! then, so the handles are kept, and joined once their threads have ended.

use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

static THREADS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) {
    let mut threads = THREADS.lock();
    for ended in threads.extract_if(.., |thread| thread.is_finished()) {
        ended.join().ok();
    }
    threads.push(thread::spawn(work));
}
