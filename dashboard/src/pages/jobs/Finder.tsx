import { Search } from "lucide-react";
import { useState } from "react";
import { go, href, jobHref } from "../../lib/route";

// Version 7 alone, since many idempotency keys are UUIDs of version 4.
const JOB_ID = /^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}$/i;

export function Finder() {
  const [text, setText] = useState("");
  const wanted = text.trim();
  return (
    <form
      className="finder"
      role="search"
      onSubmit={(event) => {
        event.preventDefault();
        go(JOB_ID.test(wanted) ? jobHref(wanted.toLowerCase()) : href("/jobs", { idempotency_key: wanted }));
        setText("");
      }}
    >
      <Search />
      <input
        aria-label="Find by id or idempotency key"
        placeholder="Find by id or idempotency key"
        enterKeyHint="search"
        autoCapitalize="off"
        spellCheck={false}
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
    </form>
  );
}
