import { useState } from "react";
import { key, keyInLink, setKey } from "../api/key";
import { Button } from "../ui/Button";
import { Input } from "../ui/Input";
import { ErrorNotice } from "../ui/Notice";

export function SignIn({ refusal }: { refusal: Error }) {
  const [text, setText] = useState("");
  return (
    <form
      className="stack padded"
      onSubmit={(event) => {
        event.preventDefault();
        setKey(keyInLink(text) ?? text.trim());
      }}
    >
      <title>Sign in · Treadle</title>
      <h1>Sign in</h1>
      <p className="muted">
        Open the link that the server printed when it started, or make a key with{" "}
        <code>treadle keys create --admin</code>. If this page is part of a site, sign in there and reload it.
      </p>
      <ErrorNotice error={key.get() ? refusal : null} />
      <Input
        label="Key"
        type="password"
        autoComplete="current-password"
        autoFocus
        required
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      <Button type="submit" primary>
        Sign in
      </Button>
    </form>
  );
}
