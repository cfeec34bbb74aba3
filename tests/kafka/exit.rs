//! How a process ends. glibc can crash when a thread is detached just as it ends, which is too rare to wait for.

#![cfg(target_os = "linux")]

use std::{fs, process::Command};

use super::Route;
use crate::items::create_items;
use crate::support::Flavor;

/// Makes that crash certain.
const STRICT_DETACH: &str = "
    #include <pthread.h>
    #include <stdlib.h>
    int pthread_detach(pthread_t thread) {
        if (!pthread_equal(thread, pthread_self())) abort();
        return 0;
    }";

#[tokio::test]
async fn no_command_detaches_a_thread() {
    let route = Route::to(Flavor::MySql).await;
    let world = &route.world;
    let [source, library] = ["detach.c", "detach.so"].map(|name| world.directory().join(name));
    fs::write(&source, STRICT_DETACH).expect("a C file");
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).output().expect("cc runs");
    assert!(built.status.success(), "{built:?}");
    let library = library.to_string_lossy();

    create_items(world, 3).await;
    for command in ["sync --once", "check"] {
        route.producer(command).env("LD_PRELOAD", &library).run().await.succeeds();
        route.consumer(command).env("LD_PRELOAD", &library).run().await.succeeds();
    }
    let running = [route.producer("sync"), route.consumer("sync")].map(|sync| sync.env("LD_PRELOAD", &library).spawn());
    world.source.execute("INSERT INTO items VALUES (4, 'running')").await;
    world.wait_equal("items").await;
    for process in running {
        process.stop().await.succeeds();
    }
    world.rowtide("verify").env("LD_PRELOAD", &library).run().await.succeeds();
}
