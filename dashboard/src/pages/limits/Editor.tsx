import { Undo2 } from "lucide-react";
import { type Ref, useRef, useState } from "react";
import type { Limit, LimitKey, LimitNumbers } from "../../api/models";
import { useWrite } from "../../api/writes";
import { numberIn } from "../../lib/json";
import { Button } from "../../ui/Button";
import { Dialog } from "../../ui/Dialog";
import { Input } from "../../ui/Input";
import { NumberInput } from "../../ui/NumberInput";
import { toast } from "../../ui/Toasts";
import { inForce, isSet, NO_NUMBERS } from "./numbers";
import { listedValue, pathsOf, typedValue, valueFault } from "./values";

/** What is edited, as it stood when the dialog opened: a whole limit, a listed key's value, or a value to be typed. */
export type Target = { limit: Limit } & ({ kind: "limit" | "new value" } | { kind: "value"; key: LimitKey });

type Changes = Partial<Record<keyof LimitNumbers, unknown>>;

export function Editor({ target, onClose }: { target: Target; onClose: () => void }) {
  const { limit, kind } = target;
  const opened = kind === "value" ? target.key.override : kind === "limit" ? limit.override : NO_NUMBERS;
  const [inherited, whose] = kind === "limit" ? [limit.code, "the code's"] : [inForce(limit), "the limit's"];
  const valueField = useRef<HTMLInputElement>(null);
  const [fault, setFault] = useState<Error | null>(null);
  const write = useWrite<Changes & { name: string; value: unknown }>("limits", {
    onSuccess: () => {
      toast("ok", `Saved limit ${limit.name}.`);
      onClose();
    },
  });

  function send(changes: Changes) {
    setFault(null);
    const listed = kind === "value" && target.key.value !== null ? listedValue(target.key.value) : undefined;
    const value = valueField.current ? typedValue(valueField.current.value.trim()) : listed;
    write.mutate({ ...changes, name: limit.name, value });
  }

  // Only what this user changes is sent, since another admin may be changing the rest. A save whose answer was lost may
  // have been stored, so its fields are sent again even if they were put back.
  function save(form: FormData) {
    const [concurrency = "", rate = ""] = ["concurrency", "rate"].map((name) =>
      (form.get(name) as string | null)?.trim(),
    );
    const entered = { concurrency: numberIn(concurrency) ?? null, rate: rate || null };
    const names = limit.ordered ? (["rate"] as const) : (["concurrency", "rate"] as const);
    const changed = names.filter(
      (name) => name in (write.variables ?? {}) || JSON.stringify(entered[name]) !== JSON.stringify(opened[name]),
    );
    if (changed.length) send(Object.fromEntries(changed.map((name) => [name, entered[name]])));
    else if (kind === "new value") setFault(new Error("There is nothing to save. Enter a number for this value."));
    else onClose();
  }

  function restore() {
    const field = valueField.current;
    if (!field || field.reportValidity()) send(NO_NUMBERS);
  }

  const confirm = (
    <Button type="submit" primary busy={write.isPending}>
      Save
    </Button>
  );
  return (
    <Dialog title={titleOf(target)} confirm={confirm} error={fault ?? write.error} onSubmit={save} onClose={onClose}>
      <p className="muted">
        {reachOf(target)} A blank field {kind === "new value" ? "changes nothing" : `means ${whose} number`}.
      </p>
      {kind === "new value" && <ValueInput limit={limit} ref={valueField} />}
      {!limit.ordered && (
        <NumberInput
          name="concurrency"
          label="Concurrency"
          hint="The most jobs that run at once."
          inputMode="numeric"
          placeholder={String(inherited.concurrency ?? "Unlimited")}
          defaultValue={opened.concurrency ?? ""}
        />
      )}
      <Input
        name="rate"
        label="Rate"
        hint="The most jobs that start in a window, such as 10/s, 100/m or 20/15m."
        placeholder={inherited.rate ?? "Unlimited"}
        defaultValue={opened.rate ?? ""}
      />
      {(kind === "new value" || isSet(opened)) && (
        <div>
          <Button icon={Undo2} busy={write.isPending} onClick={restore}>
            Restore {whose} numbers
          </Button>
        </div>
      )}
    </Dialog>
  );
}

function titleOf(target: Target) {
  if (target.kind === "limit") return `Limit ${target.limit.name}`;
  return `Limit ${target.limit.name} for ${target.kind === "value" ? target.key.value : "one value"}`;
}

function reachOf({ limit, kind }: Target) {
  const order = limit.ordered ? " It is ordered, so the jobs of a key always run one at a time." : "";
  if (kind !== "limit") return `These numbers hold for this value in every tenant.${order}`;
  return `These numbers hold for ${limit.by ? "each value that has none of its own" : "all its jobs together"}.${order}`;
}

function ValueInput({ limit, ref }: { limit: Limit; ref: Ref<HTMLInputElement> }) {
  const paths = pathsOf(limit);
  return (
    <Input
      ref={ref}
      required
      label="Value"
      hint={paths.length > 1 ? `A JSON list: [${paths.join(", ")}]` : `A value of ${limit.by}. Text needs no quotes.`}
      onInput={({ currentTarget: field }) => field.setCustomValidity(valueFault(limit, field.value.trim()))}
    />
  );
}
