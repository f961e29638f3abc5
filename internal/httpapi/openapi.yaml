openapi: 3.1.0
info:
  title: Tenure lock and job API
  version: "1"
  summary: Fair locks, shared locks and semaphores, with leases and fence tokens; and durable jobs.
  description: |
    Any replica answers any request. Later releases may add routes, fields of answers, message
    types and error codes; they change nothing that is here.

    An unknown field in a body or a message is refused. An unknown parameter in a query is refused
    under /v1/runs, and ignored elsewhere.
    Beyond these schemas, the server takes a field's name in any case, and null for absent.
  license: { name: MIT, identifier: MIT }
servers:
  - url: /
security:
  - token: []
paths:
  /v1/locks/acquire:
    post:
      operationId: acquire
      summary: Take a lock, waiting in the order of arrival for up to waitMs.
      description: A client that hangs up while it waits gives up its place.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/AcquireRequest" }
      responses:
        "200": { $ref: "#/components/responses/Grant" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/locks/extend:
    post:
      operationId: extend
      summary: Make a lease last for at least ttlMs more. It is safe to repeat.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/ExtendRequest" }
      responses:
        "200": { $ref: "#/components/responses/Grant" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/locks/release:
    post:
      operationId: release
      summary: End a lease. A repeat gets lease_lost, and never touches a successor.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/ReleaseRequest" }
      responses:
        "204": { description: Released. }
        default: { $ref: "#/components/responses/Problem" }
  /v1/locks/inspect:
    get:
      operationId: inspect
      summary: Show who holds a name and who waits for it. A free name has neither.
      parameters:
        - { name: name, in: query, required: true, schema: { type: string } }
      responses:
        "200":
          description: The lock.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Lock" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/locks:
    get:
      operationId: list
      summary: List the names that are held, in byte order.
      parameters:
        - { name: prefix, in: query, schema: { type: string } }
        - { name: after, in: query, description: The next of the page before., schema: { type: string } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 100 } }
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Page" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/locks/socket:
    get:
      operationId: socket
      summary: Wait for one lease and keep it, over a WebSocket.
      description: |
        The client sends ClientMessage and the server ServerMessage, as JSON. The client begins with
        acquire. Whether it waits or holds, it then sends a heartbeat every third of the TTL and at
        least every 10 seconds. A waiter that hangs up or falls silent loses its place. A holder that
        does so keeps the lease until it lapses, and can extend it over HTTP on any replica.
      responses:
        "101": { description: The socket is open. }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs/start:
    post:
      operationId: startRun
      summary: Start a run. With an id it is safe to repeat.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/StartRequest" }
      responses:
        "200":
          description: The run is stored.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunRef" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs/describe:
    get:
      operationId: describeRun
      summary: Show a run with its input, attempts and steps.
      parameters:
        - { name: id, in: query, required: true, schema: { type: string } }
      responses:
        "200":
          description: The run.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunDetails" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs/result:
    get:
      operationId: runResult
      summary: Wait for a run to end, for up to waitMs.
      parameters:
        - { name: id, in: query, required: true, schema: { type: string } }
        - { name: waitMs, in: query, schema: { type: integer, minimum: 0, maximum: 25000, default: 25000 } }
      responses:
        "200":
          description: Where the run stands. Ask again unless it has ended.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunResult" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs:
    get:
      operationId: listRuns
      summary: List runs, newest first.
      parameters:
        - { name: job, in: query, schema: { type: string } }
        - { name: schedule, in: query, schema: { type: string } }
        - { name: key, in: query, schema: { type: string } }
        - { name: idPrefix, in: query, schema: { type: string } }
        - { name: parent, in: query, schema: { type: string } }
        - { name: code, in: query, description: The code of the final failure., schema: { type: string } }
        - { name: state, in: query, description: Any of them., schema: { type: array, items: { type: string } } }
        - { name: label, in: query, description: "All of them, each as NAME=VALUE.", schema: { type: array, items: { type: string } } }
        - { name: since, in: query, schema: { type: string, format: date-time } }
        - { name: until, in: query, schema: { type: string, format: date-time } }
        - { name: endedSince, in: query, schema: { type: string, format: date-time } }
        - { name: endedUntil, in: query, schema: { type: string, format: date-time } }
        - { name: after, in: query, description: The next of the page before., schema: { type: string } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 100 } }
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunPage" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs/signal:
    post:
      operationId: signalRun
      summary: Send a signal. With a key it is safe to repeat.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/SignalRequest" }
      responses:
        "200":
          description: The signal is stored.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunRef" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs/query:
    get:
      operationId: queryRun
      summary: Get what a run has published last under a name.
      parameters:
        - { name: id, in: query, required: true, schema: { type: string } }
        - { name: name, in: query, required: true, schema: { type: string } }
      responses:
        "200":
          description: The value.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunValue" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs/update:
    post:
      operationId: updateRun
      summary: Send a request, and wait for the answer. With a key it is safe to repeat.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/UpdateRequest" }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunValue" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs/cancel:
    post:
      operationId: cancelRun
      summary: Ask a run to stop, without waiting for it.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/RunRef" }
      responses:
        "200":
          description: The request is stored.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunRef" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/runs/retry:
    post:
      operationId: retryRun
      summary: Give a failed or cancelled run new attempts.
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/RunRef" }
      responses:
        "200":
          description: The run is pending again.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/RunRef" }
        default: { $ref: "#/components/responses/Problem" }
  /v1/openapi.yaml:
    get:
      operationId: describe
      summary: Get this file.
      responses:
        "200":
          description: This file.
          content:
            application/yaml: {}
        default: { $ref: "#/components/responses/Problem" }
components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: The scheduler's token. }
  responses:
    Grant:
      description: The client holds the lock.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Grant" }
    Problem:
      description: An error.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Problem" }
  schemas:
    AcquireRequest:
      type: object
      required: [name]
      additionalProperties: false
      dependentRequired: { permits: [size] }
      not: { required: [shared, size], properties: { shared: { const: true } } }
      properties:
        name: { type: string, minLength: 1, description: Up to 512 bytes. }
        ttlMs: { type: integer, minimum: 1000, maximum: 86400000, default: 30000 }
        waitMs:
          type: integer
          minimum: 0
          maximum: 3600000
          description: 0 tries once. Without it a request tries once, and a socket waits for ever.
        shared: { type: boolean, description: Hold together with other shared claims. }
        size: { type: integer, minimum: 1, description: "Makes the name a semaphore with this many permits in all, as --permits of the command does." }
        permits: { type: integer, minimum: 1, description: "How many of them to take, as --take of the command does. The default is 1." }
        owner: { type: string, description: "A label of up to 256 bytes, which gives no rights. The default is the client's address." }
        value: { type: string, description: Up to 4096 bytes for inspect to show. }
    ExtendRequest:
      type: object
      required: [ticket, ttlMs]
      additionalProperties: false
      properties:
        ticket: { type: string }
        ttlMs: { type: integer, minimum: 1000, maximum: 86400000 }
    ReleaseRequest:
      type: object
      required: [ticket]
      additionalProperties: false
      properties:
        ticket: { type: string }
    Grant:
      type: object
      required: [name, fenceToken, ticket, validForMs]
      properties:
        name: { type: string }
        fenceToken: { type: integer, format: int64, description: "Higher than any earlier claim's on the name, and below 2^53." }
        ticket: { type: string, description: The lease's secret. Its bearer can extend and release it. }
        validForMs:
          type: integer
          format: int64
          description: |
            How long the client holds the lock, counted from when it SENT the request, or the message
            with this answer's id. It includes the time spent waiting, and leaves a safety margin.
    Claim:
      type: object
      required: [owner, fenceToken, shared, permits, since, expiresAt, revoked]
      properties:
        owner: { type: string }
        value: { type: string }
        fenceToken: { type: integer, format: int64 }
        shared: { type: boolean }
        permits: { type: integer }
        size: { type: integer, description: "1 for an exclusive claim, and absent for a shared one." }
        since: { type: string, format: date-time }
        expiresAt: { type: string, format: date-time, description: By MongoDB's clock. Do not act on it. }
        revoked: { type: boolean }
    Lock:
      type: object
      required: [name, holders, waiters]
      properties:
        name: { type: string }
        holders: { type: array, items: { $ref: "#/components/schemas/Claim" } }
        waiters: { type: array, items: { $ref: "#/components/schemas/Claim" } }
    Page:
      type: object
      required: [locks]
      properties:
        locks: { type: array, items: { $ref: "#/components/schemas/Lock" } }
        next: { type: string, description: Absent on the last page. }
    Problem:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          description: |
            invalid (400, and 426 for a WebSocket handshake), bad_ticket (400),
            unauthorized (401), forbidden (403), not_found (404),
            locked and revoked (409), lease_lost (410), too_large (413), queue_full (429),
            bad_document (500), unavailable (503), and on a socket also silent.
            The job API adds unknown_job (404), id_conflict, ended and overlap (409), refused (422)
            and timeout (504).
        message: { type: string, description: For people. It may change. }
    ClientMessage:
      type: object
      description: An acquire also has the fields of AcquireRequest.
      required: [type]
      properties:
        type: { type: string, enum: [acquire, heartbeat, release] }
        id: { type: integer, format: int64, description: Give each message its own. The answer repeats it. }
      if: { properties: { type: { const: acquire } } }
      then:
        required: [name]
        properties:
          name: { $ref: "#/components/schemas/AcquireRequest/properties/name" }
          ttlMs: { $ref: "#/components/schemas/AcquireRequest/properties/ttlMs" }
          waitMs: { $ref: "#/components/schemas/AcquireRequest/properties/waitMs" }
          shared: { $ref: "#/components/schemas/AcquireRequest/properties/shared" }
          size: { $ref: "#/components/schemas/AcquireRequest/properties/size" }
          permits: { $ref: "#/components/schemas/AcquireRequest/properties/permits" }
          owner: { $ref: "#/components/schemas/AcquireRequest/properties/owner" }
          value: { $ref: "#/components/schemas/AcquireRequest/properties/value" }
      unevaluatedProperties: false
    ServerMessage:
      type: object
      description: |
        The types are waiting; granted and extended, which also have the fields of Grant; released;
        and error, which also has those of Problem. After the last two the server closes the socket.
      required: [type, id]
      properties:
        type: { type: string }
        id: { type: integer, format: int64, description: That of the last message that the server had read. }
      allOf:
        - if: { properties: { type: { enum: [granted, extended] } } }
          then: { $ref: "#/components/schemas/Grant" }
        - if: { properties: { type: { const: error } } }
          then: { $ref: "#/components/schemas/Problem" }
    StartRequest:
      type: object
      required: [job]
      additionalProperties: false
      properties:
        job: { type: string, minLength: 1 }
        input: { description: Any JSON of up to 256 KiB. The default is null. }
        id: { type: string, minLength: 1, description: A repeat with the same job and input starts nothing. The default is a new UUID. }
        delayMs: { type: integer, format: int64, minimum: 0 }
        startAt: { type: string, format: date-time, description: "With delayMs too, the later of the two counts." }
        priority: { type: integer }
        key: { type: string, minLength: 1, description: The key by which runs take turns and are limited. }
        labels: { type: object, additionalProperties: { type: string } }
        unique: { type: string, minLength: 1, description: An unfinished run of the job with this key stands for the new one. }
        debounce: { type: string, minLength: 1, description: Starts with this key become one run until there has been none for debounceMs. }
        debounceMs: { type: integer, format: int64, minimum: 1 }
        signal: { $ref: "#/components/schemas/RunMessage" }
      dependentRequired: { debounce: [debounceMs], debounceMs: [debounce], signal: [id] }
    RunMessage:
      type: object
      required: [name]
      additionalProperties: false
      properties:
        name: { type: string, minLength: 1 }
        value: { description: Any JSON of up to 256 KiB. The default is null. }
        key: { type: string, minLength: 1, description: The run takes one message for a key. }
    SignalRequest:
      type: object
      required: [id, name]
      additionalProperties: false
      properties:
        id: { type: string, minLength: 1 }
        name: { type: string, minLength: 1 }
        value: { description: Any JSON of up to 256 KiB. The default is null. }
        key: { type: string, minLength: 1, description: The run takes one message for a key. }
    UpdateRequest:
      type: object
      required: [id, name]
      additionalProperties: false
      properties:
        id: { type: string, minLength: 1 }
        name: { type: string, minLength: 1 }
        value: { description: Any JSON of up to 256 KiB. The default is null. }
        key: { type: string, minLength: 1, description: The run takes one message for a key. }
        waitMs: { type: integer, minimum: 1, maximum: 25000, default: 25000 }
    RunRef:
      type: object
      required: [id]
      properties:
        id: { type: string, minLength: 1 }
    RunResult:
      type: object
      required: [id, state, ended]
      properties:
        id: { type: string, minLength: 1 }
        state: { type: string, description: "pending, running, waiting, succeeded, failed or cancelled." }
        ended: { type: boolean }
        output: { description: The result of a run that has succeeded. }
        failure: { $ref: "#/components/schemas/Failure" }
    Failure:
      type: object
      required: [code, message]
      properties:
        code: { type: string }
        message: { type: string }
        step: { type: string }
        stack: { type: string }
    RunValue:
      type: object
      required: [value]
      properties:
        value: { description: Any JSON. }
    RunPage:
      type: object
      required: [runs]
      properties:
        runs: { type: array, items: { $ref: "#/components/schemas/Run" } }
        next: { type: string, description: Absent on the last page. }
    Run:
      type: object
      required: [id, job, state, attempt, createdAt]
      properties:
        id: { type: string }
        job: { type: string }
        state: { type: string, description: "pending, running, waiting, succeeded, failed or cancelled." }
        schedule: { type: string }
        tick: { type: string, format: date-time }
        parent: { type: string }
        priority: { type: integer }
        key: { type: string }
        generation: { type: integer, description: How often the run has continued. }
        attempt: { type: integer, description: "The number of the current, next or last attempt." }
        node: { type: string, description: Where the last attempt began. }
        createdAt: { type: string, format: date-time }
        startedAt: { type: string, format: date-time, description: When the first attempt began. }
        attemptStartedAt: { type: string, format: date-time, description: When the running attempt began. }
        dueAt: { type: string, format: date-time, description: When a pending or waiting run goes on. }
        endedAt: { type: string, format: date-time }
        cancelRequested: { type: boolean }
        failure: { $ref: "#/components/schemas/Failure" }
    RunDetails:
      allOf: [{ $ref: "#/components/schemas/Run" }]
      type: object
      required: [input, history, steps]
      properties:
        blocked:
          type: object
          description: Why a run that is due has not begun.
          properties:
            reason: { type: string, description: "paused, no_node or limit." }
            limit: { type: object }
        labels: { type: object, additionalProperties: { type: string } }
        input: { description: Any JSON. }
        output: { description: The result of a run that has succeeded. }
        progress: { description: "The last heartbeat. A command's has output, and at its end exitCode." }
        history: { type: array, description: The last 20 times that a node took the run up., items: { $ref: "#/components/schemas/Attempt" } }
        steps: { type: array, items: { $ref: "#/components/schemas/Step" } }
        signals: { type: array, description: Those that the run has not taken yet., items: { type: string } }
        updates: { type: array, description: Those that the run has not taken yet., items: { type: string } }
        waits: { type: array, items: { $ref: "#/components/schemas/Wait" } }
        queries: { type: object, description: "What the run has published, by name." }
        locks: { type: array, description: The keys that the run holds., items: { type: string } }
    Attempt:
      type: object
      required: [number, node, startedAt, endedAt, outcome]
      properties:
        number: { type: integer }
        node: { type: string }
        token: { type: integer, format: int64, description: The fence token of a scheduled run's attempt. }
        startedAt: { type: string, format: date-time }
        endedAt: { type: string, format: date-time }
        outcome: { type: string, description: "succeeded, failed, cancelled, parked, snoozed, continued, interrupted or compensated." }
        failure: { $ref: "#/components/schemas/Failure" }
        progress: { description: The attempt's last heartbeat. }
    Step:
      type: object
      required: [name, kind, startedAt]
      properties:
        name: { type: string }
        kind: { type: string, description: "Such as step, sleep, signal or child." }
        startedAt: { type: string, format: date-time }
        endedAt: { type: string, format: date-time }
        dueAt: { type: string, format: date-time, description: "When an unfinished step wakes, times out or is tried again." }
        attempts: { type: integer }
        output: { description: Any JSON. }
        failure: { $ref: "#/components/schemas/Failure" }
        child: { type: string, description: The id of the run that the step started. }
        won: { type: string, description: The case that a select chose. }
    Wait:
      type: object
      required: [step, kind]
      properties:
        step: { type: string }
        kind: { type: string, description: "signal, update, timer, child, map, lock or retry." }
        name: { type: string }
        until: { type: string, format: date-time }
