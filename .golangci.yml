version: "2"

run:
  timeout: 15m
  build-tags: [browser, history, matrix, namespaces, testcontainers]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # Imports point one way: cmd and examples, internal, runner, leader and
    # semaphore, mongolock, internal/driver.
    depguard:
      rules:
        tests-only:
          files: ["!$test", "!**/internal/mongotest/**", "!**/integration/**"]
          deny:
            - pkg: github.com/testcontainers
              desc: programs must not link Docker code
            - pkg: github.com/tenure/tenure/internal/mongotest
              desc: it is for tests
            - pkg: github.com/tenure/tenure/internal/faultnet
              desc: it is for tests
        mongolock:
          files: ["**/mongolock/*.go", "!$test"]
          deny:
            - pkg: github.com/tenure/tenure/leader
              desc: it is built on mongolock
            - pkg: github.com/tenure/tenure/semaphore
              desc: it is built on mongolock
        primitives:
          files: ["**/mongolock/*.go", "**/leader/*.go", "**/semaphore/*.go", "!$test"]
          deny:
            - pkg: github.com/tenure/tenure/runner
              desc: the runner is built on the primitives
            - pkg: github.com/robfig/cron
              desc: the primitives link no cron code
            - pkg: github.com/prometheus
              desc: the primitives link no Prometheus code
        libraries:
          files: ["**/mongolock/*.go", "**/leader/*.go", "**/semaphore/*.go", "**/runner/*.go", "**/runner/cron/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/tenure/tenure/internal/driver
            - github.com/tenure/tenure/internal/times
          deny:
            - pkg: github.com/tenure/tenure/internal
              desc: internal packages are built on the libraries
            - pkg: go.mongodb.org/mongo-driver/v2/x
              desc: these packages may change in any release of the driver
        driver:
          files: ["**/internal/driver/*.go", "!$test"]
          deny:
            - pkg: github.com/tenure/tenure
              desc: internal/driver is the lowest layer
            - pkg: go.mongodb.org/mongo-driver/v2/x
              desc: these packages may change in any release of the driver
        cron:
          files: ["**/runner/cron/*.go", "!$test"]
          deny:
            - pkg: go.mongodb.org
              desc: cron knows no database
    forbidigo:
      forbid:
        - pattern: ^synctest\.Test$
          msg: use bubble.Test, which does not crash the race detector
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-naming
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
        - name: var-naming
  exclusions:
    presets:
      - std-error-handling
    rules:
      # An example ends on log.Fatal, as the program that copies it may.
      - path: example.*_test\.go
        linters: [gocritic]
        text: exitAfterDefer
      # A test's helper may well take a value that is the same at every call, and its callback never fail.
      - path: _test\.go
        linters: [unparam]
        text: always receives|is always nil

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/tenure/tenure
