package cost

import (
	"net/http"
	"regexp"
	"strings"
)

// LLMTokens is the source that knows the answers of OpenAI, Anthropic and Gemini.
const LLMTokens = "llm_tokens"

// llmTerms has the total first. An answer without one, as Anthropic's is, pays the sum of the rest.
var llmTerms = []string{
	"response_json:usage.total_tokens|response.usage.total_tokens|interaction.usage.total_tokens|usageMetadata.totalTokenCount",
	"usage.input_tokens|message.usage.input_tokens|response.usage.input_tokens|usage.prompt_tokens",
	"usage.output_tokens|message.usage.output_tokens|response.usage.output_tokens|usage.completion_tokens",
	"usage.cache_creation_input_tokens|message.usage.cache_creation_input_tokens",
	"usage.cache_read_input_tokens|message.usage.cache_read_input_tokens",
}

// Purpose is what a request to a model's API is for.
type Purpose uint8

const (
	// Call may run a model.
	Call Purpose = iota
	// Read has no body, like a list of models.
	Read
	// Lookup reads a stored object, whose usage is that of an earlier call.
	Lookup
	// Chore has a body and runs no model, like counting tokens.
	Chore
	// Embedding has no output to pay for. Gemini's answer to one may have no usage.
	Embedding
)

var (
	storedObjects = regexp.MustCompile(`/(responses|chat/completions|batches|files|runs|interactions|cachedContents)/[\w-]+(/[\w/-]*)?$`)
	chores        = regexp.MustCompile(`(/count_tokens|:countTokens|/input_tokens|/moderations|/files|/uploads(/[\w/-]*)?|/cancel)$`)
	embeddings    = regexp.MustCompile(`(/embeddings|:embedContent|:batchEmbedContents)$`)
)

// PurposeOf goes by what a client chose. So a [Read] or a [Chore] still pays any tokens that it reports.
func PurposeOf(r *http.Request) Purpose {
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodDelete:
		switch {
		case r.ContentLength > 0 || r.Header["Upgrade"] != nil || r.Header["X-Http-Method-Override"] != nil:
			return Call
		case storedObjects.MatchString(r.URL.Path) && !strings.Contains(r.URL.Path, ".."):
			return Lookup
		}
		return Read
	case http.MethodPost:
		if chores.MatchString(r.URL.Path) {
			return Chore
		}
		if embeddings.MatchString(r.URL.Path) {
			return Embedding
		}
	}
	return Call
}
