//! Which folders a broker deletes.

use std::path::Path;
use std::time::Duration;

use tidegate_metadata::Command;
use tokio::time::sleep;

use crate::scene::{FOLDER, Scene};
use crate::world::TOPIC;

async fn delete_topic(scene: &Scene) {
    let topic = scene.image().topics[TOPIC].clone();
    scene.submit(1, Command::DeleteTopic { id: topic.id, expected: topic.revision }).await;
}

#[tokio::test(start_paused = true)]
async fn a_start_deletes_the_folder_of_a_deleted_topic_and_not_its_copies() {
    let scene = Scene::start(&[]).await;
    scene.stop(0).await;
    let (disk, copies) = (scene.world.disk(0).shared(), ["/data/t-0-20261226", "/data/saved-0"]);
    for copy in copies.map(Path::new) {
        disk.create_folder(copy).unwrap();
        for entry in disk.list(FOLDER.as_ref()).unwrap() {
            disk.create(&copy.join(entry.name)).unwrap();
        }
    }
    sleep(Duration::from_secs(10)).await;
    delete_topic(&scene).await;
    scene.world.heal().await;
    assert!(disk.list(FOLDER.as_ref()).is_err());
    assert!(copies.iter().all(|copy| disk.list(copy.as_ref()).is_ok()));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_failed_to_open_goes_with_its_topic() {
    let mut scene = Scene::start(&[]).await;
    scene.write(0, tidegate_cluster::LogKind::Main, 1).await;
    scene.stop(0).await;
    scene.damage(0, "checkpoint");
    scene.world.boot(0).await;
    scene.until("the log fails to open", |scene| scene.has_failed_to_open(0)).await;
    delete_topic(&scene).await;
    let disk = scene.world.disk(0).shared();
    scene.until("the folder goes", |_| disk.list(FOLDER.as_ref()).is_err()).await;
}
