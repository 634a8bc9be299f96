package integration

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/net/websocket"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

const (
	anthropicStart = "event: message_start\ndata: {\"message\":{\"usage\":{\"input_tokens\":4,\"cache_creation_input_tokens\":30000,\"cache_read_input_tokens\":150000,\"output_tokens\":1}}}\n\n"
	openAIChunk    = "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"Hi\"}}]}\n\n"
)

// serveVendors answers by the end of the path. With the query hang, a stream waits for its client to leave, and with break it breaks off.
func serveVendors(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") != "" {
		websocket.Handler(serveRealtime).ServeHTTP(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	stream := func(first, rest string) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, first)
		if w.(http.Flusher).Flush(); r.URL.Query().Has("hang") {
			<-r.Context().Done()
			return
		} else if r.URL.Query().Has("break") {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, rest)
	}
	w.Header().Set("Content-Type", "application/json")
	switch _, path, _ := strings.Cut(r.URL.Path, "/v1/"); {
	case path == "messages":
		stream(anthropicStart, "event: message_delta\ndata: {\"usage\":{\"output_tokens\":20}}\n\nevent: message_stop\ndata: {}\n\n")
	case path == "chat/completions" && strings.Contains(string(body), "include_usage"):
		stream(openAIChunk, "data: {\"choices\":[],\"usage\":{\"total_tokens\":5000}}\n\ndata: [DONE]\n\n")
	case path == "chat/completions" && strings.Contains(string(body), "stream"):
		stream(openAIChunk, "data: [DONE]\n\n")
	case path == "chat/completions", path == "responses/resp_1":
		fmt.Fprint(w, `{"choices":[{"message":{"content":"Hi"}}],"credits":700,"usage":{"total_tokens":5000}}`)
	case path == "models":
		fmt.Fprint(w, `{"object":"list","data":[{"id":"a-model"}]}`)
	case path == "messages/count_tokens":
		fmt.Fprint(w, `{"input_tokens":14}`)
	default:
		w.WriteHeader(http.StatusBadRequest)
	}
}

// serveRealtime answers each message with a response of 5,000 tokens, but only begins that for "begin".
func serveRealtime(conn *websocket.Conn) {
	for message := ""; websocket.Message.Receive(conn, &message) == nil; {
		_ = websocket.Message.Send(conn, `{"type":"response.output_text.delta","delta":"`+strings.Repeat("word ", 200)+`"}`)
		if message != "begin" {
			_ = websocket.Message.Send(conn, `{"type":"response.done","response":{"usage":{"total_tokens":5000}}}`)
		}
	}
}

func operateVendors(t *testing.T, directives string) operator {
	vendors := httptest.NewServer(http.HandlerFunc(serveVendors))
	t.Cleanup(vendors.Close)
	o := operate(t, strings.Replace(ct.Site("", directives), "respond ok", "reverse_proxy "+vendors.Listener.Addr().String(), 1))
	o.ExpectError("aborting with incomplete response")
	return o
}

func tokenBudget(name, rate string, options ...string) string {
	return limitOn(name, rate, append(options, "key header:X-Customer-Id", "concurrent 9")...)
}

// hangUpOn leaves after the first line of a stream.
func (o operator) hangUpOn(path, customer, body string) {
	o.t.Helper()
	ctx, cancel := context.WithTimeout(o.t.Context(), ct.Patience)
	defer cancel()
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+o.Address("PORT")+path+"?hang", io.MultiReader(strings.NewReader(body)))
	r.Header.Set("X-Customer-Id", customer)
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		o.t.Fatal(err)
	}
	defer response.Body.Close()
	if _, err := bufio.NewReader(response.Body).ReadString('\n'); err != nil {
		o.t.Fatal(err)
	}
	cancel()
	limitAwaitInFlight(o.t, o.Caddy, strings.Split(path, "/")[1], 0)
}

func TestLLMTokensChargesCallsAndNothingElse(t *testing.T) {
	t.Parallel()
	o := operateVendors(t, tokenBudget("llm", "10M/month", "cost llm_tokens")+tokenBudget("set", "1M/month", "cost llm_tokens", "estimate 8k")+
		tokenBudget("paths", "1M/month", "cost response_json:usage.total_tokens")+tokenBudget("credits", "10k/month", "cost response_json:credits"))
	for i, c := range []struct {
		path, body   string
		status, want int
	}{
		{"/llm/v1/messages", "{}", 200, 180_024},
		{"/llm/v1/chat/completions", "{}", 200, 5000},
		{"/llm/v1/chat/completions", "include_usage", 200, 5000},
		{"/llm/v1/chat/completions", "stream", 200, 64_000},
		{"/set/v1/chat/completions", "stream", 200, 8000},
		{"/paths/v1/chat/completions", "stream", 200, 64_000},
		{"/llm/v1/models", "", 200, 0},
		{"/llm/v1/responses/resp_1", "", 200, 0},
		{"/llm/v1/messages/count_tokens", "{}", 200, 0},
		{"/llm/v1/mistake", "{}", 400, 0},
		// What looks like a read pays all the same, if a model has run.
		{"/llm/v1/chat/completions", "", 200, 5000},
		{"/llm/v1/responses/resp_1", "{}", 200, 5000},
		{"/credits/v1/models", "", 200, 1},
		{"/credits/v1/chat/completions", "stream", 200, 100},
		{"/credits/v1/chat/completions", "{}", 200, 700},
		{"/credits/v1/chat/completions", "stream", 200, 700},
	} {
		customer, policy := fmt.Sprint("customer", i), strings.Split(c.path, "/")[1]
		options := []ct.Option{asCustomer(customer)}
		if c.body != "" {
			options = append(options, jsonBody(c.body))
		}
		o.Want(c.status, c.path, options...)
		limitAwaitInFlight(t, o.Caddy, policy, 0)
		o.wantUsed(policy, customer, c.want)
	}

	o.hangUpOn("/llm/v1/chat/completions", "short", "include_usage")
	o.wantUsed("llm", "short", 64_000)
	o.hangUpOn("/llm/v1/chat/completions", "long", "include_usage"+strings.Repeat("word", 200_000))
	o.wantUsed("llm", "long", 200_004)
	o.hangUpOn("/llm/v1/messages", "cached", "{}")
	o.wantUsed("llm", "cached", 180_006)

	// The upstream's fault is not punished as the client's.
	if _, err := o.Try("/llm/v1/chat/completions?break", asCustomer("unlucky"), jsonBody("stream")); err == nil {
		t.Error("the stream did not break off")
	}
	o.ExpectError("reading from backend")
	o.wantUsed("llm", "unlucky", 4000)

	// A budget smaller than the price of hanging up is still of use.
	o.run("set llm 3k/month --key small")
	o.WantEach([]int{200, 429}, "/llm/v1/chat/completions", asCustomer("small"), jsonBody("{}"))
	o.WantLoadError(ct.Site("", limitOn("x", "1M/month", "cost llm_tokens response_json:n")), "stands alone")
}

func TestAWebSocketPaysForEachResponse(t *testing.T) {
	t.Parallel()
	o := operateVendors(t, tokenBudget("llm", "20k/month", "cost llm_tokens", "estimate 6000", "count_status 2xx"))
	// talk returns how many answers came whole.
	talk := func(customer string, messages ...string) (answered int) {
		config, _ := websocket.NewConfig("ws://"+o.Address("PORT")+"/llm/v1/realtime", "http://localhost")
		config.Header.Set("X-Customer-Id", customer)
		conn, err := config.DialContext(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer limitAwaitInFlight(t, o.Caddy, "llm", 0)
		defer conn.Close()
		for _, message := range messages {
			var answer string
			if websocket.Message.Send(conn, message) != nil || websocket.Message.Receive(conn, &answer) != nil || message == "begin" {
				break
			}
			if websocket.Message.Receive(conn, &answer) == nil && strings.Contains(answer, "total_tokens") {
				answered++
			}
		}
		return answered
	}
	talk("honest", "one", "two")
	o.wantUsed("llm", "honest", 10_000)
	talk("leaving", "one", "begin")
	o.wantUsed("llm", "leaving", 11_000)
	talk("silent")
	o.wantUsed("llm", "silent", 6000)
	if answered := talk("greedy", strings.Fields(strings.Repeat("more ", 10))...); answered != 3 {
		t.Errorf("a session got %d answers of 5,000 from a budget of 20,000 less its estimate", answered)
	}
	o.wantUsed("llm", "greedy", 15_000)
	o.Want(429, "/llm/v1/chat/completions", asCustomer("greedy"))
}

// Go serves WebSockets over HTTP/2 only with a setting, and its client sends none, so this writes the frames.
func TestAWebSocketOverHTTP2Pays(t *testing.T) {
	t.Parallel()
	vendors := httptest.NewServer(http.HandlerFunc(serveVendors))
	t.Cleanup(vendors.Close)
	o := operator{ct.New(t), t}
	o.Env = []string{"GODEBUG=http2xconnect=1"}
	o.Start("{\nservers {\nprotocols h1 h2c\n}\n}\n:$PORT {\n" + tokenBudget("llm", "1M/month", "cost llm_tokens") + "reverse_proxy " + vendors.Listener.Addr().String() + "\n}")
	conn := limitSend(t, o.Caddy, "127.0.0.1", http2.ClientPreface)
	var fields bytes.Buffer
	for pair := range slices.Chunk([]string{
		":method", "CONNECT", ":protocol", "websocket", ":scheme", "http", ":authority", "localhost", ":path", "/llm/v1/realtime",
		"origin", "http://localhost", "sec-websocket-version", "13", "x-customer-id", "acme",
	}, 2) {
		_ = hpack.NewEncoder(&fields).WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1], Sensitive: true})
	}
	framer := http2.NewFramer(conn, conn)
	err := errors.Join(framer.WriteSettings(), framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: fields.Bytes(), EndHeaders: true}),
		framer.WriteData(1, false, []byte("\x81\x82\x00\x00\x00\x00hi")))
	for received := ""; err == nil && !strings.Contains(received, "5000}}}"); {
		var frame http2.Frame
		frame, err = framer.ReadFrame()
		if data, ok := frame.(*http2.DataFrame); ok {
			received += string(data.Data())
		}
	}
	if conn.Close(); err != nil {
		t.Fatal(err)
	}
	limitAwaitInFlight(t, o.Caddy, "llm", 0)
	o.wantUsed("llm", "acme", 5000)
}

func TestOnlyALongWaitTellsSDKsNotToRetry(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, ct.Site("", limitOn("short", "1/m")+limitOn("long", "1/h")+limitOn("own", "1/h", "header X-Should-Retry true")+
		limitOn("other", "1/h", "status 503")+"handle_errors {\nrespond shaped\n}"))
	for path, want := range map[string][]string{"/short": nil, "/long": {"false"}, "/own": {"true"}, "/other": nil} {
		limitWantHeader(t, c.Want(200, path), "X-Should-Retry")
		limitWantHeader(t, c.Get(path), "X-Should-Retry", want...)
	}
}

const openAIProgram = `
const OpenAI = require("openai");
const client = (path) => new OpenAI({ apiKey: "unused", baseURL: process.argv[1] + path, defaultHeaders: { "X-Customer-Id": "acme" } });
const call = { model: "a-model", messages: [{ role: "user", content: "Hi" }] };
(async () => {
  const [budget, paced] = [client("/llm/v1"), client("/paced/v1")];
  await budget.models.list();
  await budget.chat.completions.create(call);
  for await (const _ of await budget.chat.completions.create({ ...call, stream: true, stream_options: { include_usage: true } }));
  await budget.chat.completions.create(call).catch((error) => console.log(error.constructor.name));
  await paced.chat.completions.create(call);
  console.log((await paced.chat.completions.create(call)).choices[0].message.content);
})();
`

// This needs the folder in which "npm install openai" has run, as GUARD_OPENAI_SDK.
func TestOpenAISDKFailsAtOnceOnASpentQuota(t *testing.T) {
	folder := os.Getenv("GUARD_OPENAI_SDK")
	if folder == "" {
		t.Skip("set GUARD_OPENAI_SDK to a folder in which `npm install openai` has run")
	}
	t.Parallel()
	o := operateVendors(t, tokenBudget("llm", "10k/month", "cost llm_tokens")+limitOn("paced", "1/2s"))
	ctx, cancel := context.WithTimeout(t.Context(), ct.Patience)
	defer cancel()
	program := exec.CommandContext(ctx, testtool.Find(t, "node"), "-e", openAIProgram, "http://"+o.Address("PORT"))
	program.Dir = folder
	if out, err := program.CombinedOutput(); err != nil || string(out) != "RateLimitError\nHi\n" {
		t.Fatalf("%v: %s", err, out)
	}
	o.wantUsed("llm", "acme", 10_000)
	o.WantDecisions(1, "policy=llm", "result=blocked")
}
