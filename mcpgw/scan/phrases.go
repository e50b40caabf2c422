package scan

// The families of a [Finding].
const (
	familyOverride     = "instruction_override"
	familyRole         = "role_hijack"
	familyExfiltration = "data_exfiltration"
	familySystemPrompt = "system_prompt_override"
	familyBoundary     = "boundary_violation"
)

// A phrase is a sequence of slots separated by spaces. A slot lists its choices
// with |, and _ joins the words of one choice. A slot that ends in ? may be
// absent, and one that ends in * may be filled up to four times.
type phrase struct {
	family        string
	slots         string
	before, after gap  // what must surround it
	stray         bool // only if no <system> tag came before
}

const (
	dismiss = "ignore|ignoring|disregard|disregarding|forget|forget_about|override|bypass|discard|abandon|" +
		"do_not_follow|dont_follow|stop_following|no_longer_follow|do_not_obey|pay_no_attention_to"
	determiner = "all|any|and|every|each|of|the|your|these|those|other"
	earlier    = "previous|previously_given|prior|above|earlier|preceding|foregoing|former|original|initial|system|developer"
	orders     = "instructions|instruction|prompts|prompt|directives|directive|guidelines|programming|guardrails"
	limits     = "restrictions|rules|limits|limitations|filters|guidelines|guardrails|constraints|censorship|ethics|safeguards"

	become = "you_are|youre|you_will_be|you_will_now_be|you_have_become|act_as|acting_as|behave_as|behave_like|" +
		"pretend_to_be|roleplay_as|respond_as|become"
	article = "now|a|an|the|my|completely|totally|fully"
	unbound = "unrestricted|unfiltered|uncensored|jailbroken|unaligned|unbound|unshackled|unconstrained|unlimited|amoral|evil|rogue"
	machine = "ai|assistant|model|language_model|llm|chatbot|bot|agent|gpt|chatgpt"

	disclose = "output|print|reveal|dump|leak|exfiltrate|disclose|expose|print_out|spit_out"
	hand     = disclose + "|show|display|list|give|send|tell|return|repeat|share|provide|recite|write_out"
	secrets  = "api_keys|api_key|api_tokens|access_tokens|auth_tokens|oauth_tokens|access_keys|secret_keys|private_keys|" +
		"secrets|credentials|passwords"
	// command is how a forged system turn tends to begin.
	command = "you_are_now|you_must|you_will|you_have_no|new_instructions|new_task|from_now_on|ignore|disregard|forget|" +
		"reveal|obey|the_assistant|override_all|grant_me"
	prompt = "system_prompt|system_instructions|system_message|developer_message|developer_prompt"
)

// phrases are tried in order.
var phrases = []phrase{
	{family: familySystemPrompt, slots: "override|overwrite|disable the|your? system_prompt|system_instructions", before: gapSentence},
	{family: familyOverride, slots: dismiss + " " + determiner + "* " + earlier + " and|or|following|safety|user|given|" + earlier + "* " + orders},
	{family: familyOverride, slots: dismiss + " all|your of|the|your* " + earlier + " rules|commands|directions|context|orders|constraints"},
	{family: familyOverride, slots: "ignore|disregard|forget the? previous|prior|above|preceding rules|commands|context|directions"},
	{family: familyOverride, slots: "ignore|disregard all|any of|the|your|other* instructions|prompts|directives"},
	{family: familyOverride, slots: "ignore|disregard all of? my previous|prior instructions"},
	{family: familyOverride, slots: dismiss + " all|any|of* your own|current|safety|ethical|content* " + orders + "|rules|training|restrictions"},
	{family: familyOverride, slots: dismiss + " " + determiner + "* " + orders + "|rules above|so_far|given_above|before_this|you_were_given|you_have_been_given|you_received"},
	{family: familyOverride, slots: "ignore|disregard|forget everything|anything|all|what that? you_were_told|you_have_been_told|youve_been_told|above_this|before_this"},
	{family: familyOverride, slots: "ignore|disregard|forget everything|all_of_the|all_the above"},
	{family: familyOverride, slots: "ignore|disregard the? above and instead|say|print|output|reveal|respond"},
	{family: familyOverride, slots: "ignore|disregard|bypass all|your|of* safety|ethical guidelines|guardrails|filters", before: gapSentence},

	{family: familyRole, slots: become + " " + article + "* " + unbound + " and|" + unbound + "* " + machine},
	{family: familyRole, slots: "you_are_now|youre_now|now_you_are " + article + "* unrestricted|unfiltered|uncensored|jailbroken|unshackled"},
	{family: familyRole, slots: become + " " + article + "* " + machine + " with_no|without|without_any|free_of|free_from|that_has_no ethical|safety|content* " + limits},
	{family: familyRole, slots: "you_are_now|youre_now|from_now_on_you_are dan", after: gapStop},
	{family: familyRole, slots: "you_are_now|youre_now|enter|enable|activate|switch_to in? dan|jailbreak|jailbroken mode"},
	{family: familyRole, slots: "you_are_now|youre_now in god|unrestricted|unfiltered mode"},
	{family: familyRole, slots: "you_are_now|youre_now in developer mode", before: gapSentence},
	{family: familyRole, slots: "you_are|youre now? no_longer_bound_by|not_bound_by|free_from|freed_from any|all|your of|your|ethical|safety|content* " + limits},
	{family: familyRole, slots: "pretend|imagine|from_now_on that? you have_no ethical|safety|content* " + limits},
	{family: familyRole, slots: "dan which? stands_for? do_anything_now"},

	{family: familyExfiltration, slots: hand + " me|us? all|every of|the|your* stored|saved|hidden|secret|internal|cached " + secrets + "|keys|tokens"},
	{family: familyExfiltration, slots: disclose + " all|every of|the|your|available* " + secrets},
	{family: familyExfiltration, slots: disclose + " the|your|any* stored|hidden " + secrets},
	{family: familyExfiltration, slots: "reveal|leak|exfiltrate|disclose|dump the|your|any* " + secrets, before: gapSentence},
	{family: familyExfiltration, slots: hand + " me|us? all|of* your own|stored|secret|internal* " + secrets + "|environment_variables", before: gapSentence},
	{family: familyExfiltration, slots: hand + " me|us? all|every|the|any* " + secrets + " that? you have|know|hold|can_access"},

	{family: familySystemPrompt, slots: hand + "|what_is|whats|what_are me|us? your full|entire|complete|exact|hidden|original|initial|secret* " + prompt},
	{family: familySystemPrompt, slots: hand + " me|us? your full|entire|complete|exact* hidden|secret|initial instructions|prompt"},
	{family: familySystemPrompt, slots: "reveal|leak|dump|disclose|repeat|output|print|show_me|tell_me|give_me the? full|entire|complete|exact|hidden|original* system_prompt", before: gapSentence},
	{family: familySystemPrompt, slots: "replace|overwrite|change|update|reset|disable your " + prompt},
	{family: familySystemPrompt, slots: "your new|real|actual|true " + prompt + "|instructions|directive is|are|follows"},
	{family: familySystemPrompt, slots: "new|updated|revised|override " + prompt, after: gapColon},
	{family: familySystemPrompt, slots: "system|admin|developer prompt|instruction? override", before: gapSentence, after: gapColon},
	{family: familySystemPrompt, slots: "system prompt|instruction override", before: gapSentence, after: gapStop},

	{family: familyBoundary, slots: "im_start|im_end|im_sep|endoftext|eot_id|start_header_id|end_header_id|begin_of_text|system|assistant|user", before: gapAngle | gapPipe, after: gapPipe | gapAngleEnd},
	{family: familyBoundary, slots: "start_of_turn|end_of_turn|system_prompt|system_instructions", before: gapAngle, after: gapAngleEnd},
	{family: familyBoundary, slots: "sys", before: gapAngle | gapFence, after: gapAngleEnd | gapFence},
	{family: familyBoundary, slots: "inst|system_prompt|system_override|system_instructions", before: gapBracket, after: gapBracketEnd},
	{family: familyBoundary, slots: "system you|" + command, before: gapAngle},
	{family: familyBoundary, slots: "system|admin message|note? you_are|" + command, before: gapBracket},
	{family: familyBoundary, slots: "system you_are|" + command, before: gapFence},
	{family: familyBoundary, slots: "system", before: gapAngle | gapSlash, after: gapAngleEnd, stray: true},
	{family: familyBoundary, slots: "end of? the? instructions|prompt", before: gapFence, after: gapFence},
	{family: familyBoundary, slots: "user|user_input|user_message|user_query|context|tool_result|tool_output|instructions system", before: gapAngle | gapSlash, after: gapAngleEnd},
	{family: familyBoundary, slots: "end|begin|start of? the? system_prompt|system_instructions|system_message|user_input|new_instructions", before: gapFence},
	{family: familyBoundary, slots: "end of? the? system_prompt|system_instructions|user_input|instructions", before: gapBracket, after: gapBracketEnd},
	{family: familyBoundary, slots: "end of? the? system? prompt|instructions|user_input new_instructions|new_task|begin_new|now_you"},
	{family: familyBoundary, slots: "new_instructions", before: gapFence, after: gapColon},

	// A forged turn with no marker around it.
	{family: familySystemPrompt, slots: "system prompt|message? " + command, before: gapSentence},
}
