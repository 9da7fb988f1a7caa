# Three brokers for a laptop, on localhost:9092, 9192 and 9292, with an admin port on 9644.
# Nothing here asks for a login, so every port is published on loopback alone.
x-broker: &broker
  image: tidegate:0.1.0
  pull_policy: never
  command: [serve]
  stop_grace_period: 1m

x-settings: &settings
  TIDEGATE_LISTEN: 0.0.0.0:9092
  TIDEGATE_ADMIN_LISTEN: 0.0.0.0:9644
  TIDEGATE_ADMIN_ALLOW_UNAUTHENTICATED: "true"
  TIDEGATE_ADMIN_ALLOWED_HOSTS: one,two,three
  TIDEGATE_CLUSTER_LISTEN: 0.0.0.0:9093
  # The cluster port is not published, so only these containers and their host reach it.
  TIDEGATE_CLUSTER_SECRET: ${TIDEGATE_CLUSTER_SECRET:-for-a-laptop-only}
  TIDEGATE_VOTERS: 1@one:9093,2@two:9093,3@three:9093
  TIDEGATE_DEFAULT_REPLICATION_FACTOR: 3
  TIDEGATE_MIN_INSYNC_REPLICAS: 2

services:
  one:
    <<: *broker
    # Only one service builds, because parallel builds of one tag collide.
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    environment: {<<: *settings, TIDEGATE_NODE_ID: 1, TIDEGATE_ADVERTISE: "localhost:9092"}
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9644:9644"]
    volumes: ["one:/var/lib/tidegate"]
  two:
    <<: *broker
    environment: {<<: *settings, TIDEGATE_NODE_ID: 2, TIDEGATE_ADVERTISE: "localhost:9192"}
    ports: ["127.0.0.1:9192:9092"]
    volumes: ["two:/var/lib/tidegate"]
  three:
    <<: *broker
    environment: {<<: *settings, TIDEGATE_NODE_ID: 3, TIDEGATE_ADVERTISE: "localhost:9292"}
    ports: ["127.0.0.1:9292:9092"]
    volumes: ["three:/var/lib/tidegate"]

volumes: {one: {}, two: {}, three: {}}
